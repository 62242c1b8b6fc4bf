// One tool: a form to try it, each provider's definition, and what the linter finds.

import { CallCard } from "../calls/card.js";
import { resultCard } from "../calls/result.js";
import { argumentEditor } from "../form/editor.js";
import { attempt, form } from "../lib/actions.js";
import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { choice, warning } from "../lib/widgets.js";
import { Submissions } from "./submissions.js";

const APPROVAL = { always: "needs approval", sometimes: "may need approval" };

export function toolPage(tool, signal) {
  const badges = [badge(tool.effect), tool.approval in APPROVAL && badge("waiting", APPROVAL[tool.approval])];
  return h(
    "article",
    h("header.heading", h("div", h("div.row", h("h1", h("code", tool.name)), badges), h("p.prose", tool.description))),
    tool.switched_off && warning("This tool is switched off: ", h("q", tool.switched_off)),
    h("div.columns", trial(tool, signal), h("div.stack", definitions(tool), findings(tool.findings))),
  );
}

/** The form, and what comes of the call. */
function trial(tool, signal) {
  const editor = argumentEditor(tool);
  const run = h("button.primary", "Run");
  const outlet = h("div.stack", { "aria-live": "polite" });
  const problem = h("div");
  const answer = h("div.stack.answer", problem, outlet);
  const isHarmless = tool.effect === "read" && tool.approval === "never";
  const submissions = isHarmless ? null : new Submissions(tool, outlet, signal);

  // The arguments go as text, like a model's, so that the service repairs and judges exactly what was typed.
  async function read(text) {
    fill(outlet);
    const answer = await post("v1/tools/execute", { name: tool.name, arguments: text });
    if (answer.status !== "pending") return fill(outlet, resultCard(answer));
    const card = new CallCard(signal);
    card.showPending(answer.pending[0]);
    card.follow();
    fill(outlet, card.element);
  }

  async function submit() {
    await attempt(run, problem, () => (submissions ? submissions.submit(editor.read()) : read(editor.read())));
    answer.scrollIntoView({ block: "nearest" });
  }

  const hint = h("small.muted.keys", isHarmless ? "Enter runs it" : "Enter runs it, for real");
  const fields = form("form.stack", submit, editor.element, h("div.row", run, hint));
  fields.tabIndex = -1;
  return h("div.stack", h("section.card", h("header", h("h2", "Try it"), editor.modes), fields), answer);
}

function definitions({ definitions, tokens }) {
  const formats = Object.keys(definitions);
  const shown = h("div.stack");
  const showFormat = (format) => fill(shown, code(definitions[format]));
  if (formats.length) showFormat(formats[0]);
  return h(
    "section.card.definition",
    h("header", h("h2", "Definition"), tokens && h("small.muted", `about ${tokens} tokens`)),
    choice("Format", formats, showFormat),
    shown,
  );
}

function findings(found) {
  const finding = ({ level, code, message, format, tool }) => {
    const scope = [format, !tool && "all the tools together"].filter(Boolean).join(" · ");
    return h("li", h("div.row", badge(level), h("code", code), h("small.muted", scope)), h("p", message));
  };
  const errorsFirst = found.toSorted((one, other) => (other.level === "error") - (one.level === "error"));
  return h(
    "section.card.findings",
    h("header", h("h2", "Lint")),
    found.length ? h("ul.stack", errorsFirst.map(finding)) : h("p.muted", "Nothing found, in any format."),
  );
}
