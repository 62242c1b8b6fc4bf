// Trying a tool: its form, and what comes of the call.

import { get, isPassing, post, sleep, url } from "./api.js";
import { decisions } from "./decision.js";
import { fill, h } from "./dom.js";
import { formOf } from "./form.js";
import { outcome, repairList } from "./outcome.js";
import { attempt, badge, choice, duration, failure } from "./widgets.js";

const POLL_MILLISECONDS = 1000;
const WAITS_FOR = { waiting: "approval", unknown: "outcome" };

export function trial(tool, signal) {
  const fields = formOf(tool.parameters);
  const text = h("textarea.mono", { "aria-label": "Arguments as JSON", rows: 5, spellcheck: "false", hidden: true });
  const button = h("button.primary", "Run");
  const outlet = h("div.stack.answer", { "aria-live": "polite" });
  let latest;

  function switchTo(mode) {
    text.hidden = mode === "Form";
    fields.element.hidden = !text.hidden;
    if (!text.hidden) text.value = fields.read();
  }

  async function run() {
    const place = (latest = h("div.stack"));
    // As text, like a model's, so that the service repairs and judges exactly what was typed.
    const body = JSON.stringify({ name: tool.name, arguments: text.hidden ? fields.read() : text.value });
    const answer = await post("v1/tools/execute", body).catch((error) => {
      if (!error.body?.outcome_unknown) throw error;
      place.append(failure(error));
      return { key: error.body.key, status: "pending" };
    });
    fill(outlet, place);
    if (answer.status !== "pending") fill(place, result(answer));
    else if (answer.key) watch(answer.pending?.[0].key ?? answer.key, place, () => place === latest && !signal.aborted);
  }

  const form = h("form.stack", fields.element, text, h("div.row", button, h("small.muted.keys", "Ctrl + Enter")));
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!button.disabled) attempt(button, outlet, run);
  };
  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
  };
  return h(
    "div.stack",
    h("section.card", h("header", h("h2", "Try it"), choice("Input", ["Form", "JSON"], switchTo)), form),
    outlet,
  );
}

function result({ result, media, repairs, seconds }) {
  const time = seconds !== undefined && h("small.muted", duration(seconds));
  const header = h("header", h("div.row", h("h2", "Result"), badge("ok")), time);
  return h("section.card", header, outcome(result, media), repairList(repairs));
}

/** Follows a call that waits for a person, here or elsewhere, until it has its answer. */
async function watch(key, place, isWanted) {
  const showWaiting = decisions((card) => place.append(card));
  while (isWanted()) {
    try {
      const call = await get(url`v1/calls/${key}`);
      const waits_for = WAITS_FOR[call.state];
      showWaiting(waits_for ? [{ ...call, waits_for }] : []);
      if (call.error) return place.append(failure({ message: call.error.detail, body: call.error }));
      if (["done", "denied"].includes(call.state)) return "result" in call && place.append(result(call));
    } catch (error) {
      if (!isPassing(error)) return place.append(failure(error));
    }
    await sleep(POLL_MILLISECONDS);
  }
}
