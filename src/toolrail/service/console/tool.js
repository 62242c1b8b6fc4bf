// One tool: a form to try it, each provider's definition, and what the linter finds.

import { fill, h } from "./dom.js";
import { trial } from "./trial.js";
import { badge, choice, code } from "./widgets.js";

const APPROVAL = { always: "needs approval", sometimes: "may need approval" };

export function toolPage(tool, signal) {
  const badges = [badge(tool.effect), tool.approval in APPROVAL && badge(APPROVAL[tool.approval])];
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
  const finding = ({ level, code, message, format }) =>
    h("li", h("div.row", badge(level), h("code", code), format && h("small.muted", format)), h("p", message));
  return h(
    "section.card",
    h("header", h("h2", "Lint")),
    found.length ? h("ul.stack", found.map(finding)) : h("p.muted", "Nothing found, in any format."),
  );
}
