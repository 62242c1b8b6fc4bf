// One tool: a form to try it, each provider's definition, and what the linter finds.

import { fill, h } from "../lib/dom.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { choice } from "../lib/widgets.js";
import { trial } from "./trial.js";

const APPROVAL = { always: "needs approval", sometimes: "may need approval" };

export function toolPage(tool, signal) {
  const badges = [badge(tool.effect), tool.approval in APPROVAL && badge("waiting", APPROVAL[tool.approval])];
  return h(
    "article",
    h("header.heading", h("div", h("div.row", h("h1", h("code", tool.name)), badges), h("p.prose", tool.description))),
    h("div.columns", trial(tool, signal), h("div.stack", definitions(tool), findings(tool.findings))),
  );
}

function definitions({ definitions, tokens }) {
  const formats = Object.keys(definitions);
  const shown = h("div.stack");
  const showFormat = (format) => fill(shown, code(definitions[format]));
  if (formats.length) showFormat(formats[0]);
  return h(
    "section.card.definition",
    h("header", h("h2", "Definition"), h("small.muted", `about ${tokens} tokens`)),
    choice("Format", formats, showFormat),
    shown,
  );
}

function findings(found) {
  const finding = ({ level, code, message, format, tool }) => {
    const scope = [format, !tool && "all the tools together"].filter(Boolean).join(" · ");
    return h("li", h("div.row", badge(level), h("code", code), h("small.muted", scope)), h("p", message));
  };
  return h(
    "section.card.findings",
    h("header", h("h2", "Lint")),
    found.length ? h("ul.stack", found.map(finding)) : h("p.muted", "Nothing found, in any format."),
  );
}
