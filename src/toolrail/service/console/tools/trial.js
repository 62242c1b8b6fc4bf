// Trying a tool: its form, and what comes of the call.

import { CallCard } from "../calls/card.js";
import { resultCard } from "../calls/result.js";
import { argumentEditor } from "../form/editor.js";
import { attempt, form } from "../lib/actions.js";
import { post } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { Submissions } from "./submissions.js";

export function trial(tool, signal) {
  const editor = argumentEditor(tool);
  const run = h("button.primary", "Run");
  const [outlet, problem] = [h("div.stack", { "aria-live": "polite" }), h("div")];
  const answer = h("div.stack.answer", problem, outlet);
  const isHarmless = tool.effect === "read" && tool.approval === "never";
  const submissions = isHarmless ? null : new Submissions(tool.name, outlet, signal);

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
  return h(
    "div.stack",
    h(
      "section.card",
      h("header", h("h2", "Try it"), editor.modes),
      form("form.stack", submit, editor.element, h("div.row", run, hint)),
    ),
    answer,
  );
}
