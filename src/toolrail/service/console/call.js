// One call of a run: its arguments, progress, repairs, result and time.

import { fill, h } from "./dom.js";
import { parse, show } from "./json.js";
import { outcome, repairList } from "./outcome.js";
import { argumentList, badge, duration, labelled } from "./widgets.js";

export class CallCard {
  /** How long it took, once it has its result. */
  seconds = null;
  #state = h("span.row");
  #bar = h("meter", { hidden: true, "aria-label": "Time, against the slowest call" });
  #body = h("div.body");
  #sent;

  constructor({ name, arguments: sent }) {
    this.#sent = readable(sent);
    const gist = h("code.gist", typeof this.#sent === "string" ? this.#sent : show(this.#sent));
    this.element = h("details.card.call", h("summary", h("code", name), gist, this.#bar, this.#state), this.#body);
    fill(this.#body, labelled("Arguments", argumentList(this.#sent)));
    this.mark("running");
  }

  /** Until it has a result. */
  mark(state) {
    if (this.seconds === null) fill(this.#state, badge(state));
  }

  report({ message, done, total }) {
    const bar = total && h("progress", { value: done ?? 0, max: total });
    fill(this.#state, h("small.muted", message), bar, badge("running"));
  }

  finish({ output, error, media, repairs, seconds }) {
    this.seconds = seconds;
    const verdict = !error ? "ok" : error.denied ? "denied" : error.outcome_unknown ? "unknown" : "error";
    fill(this.#state, h("small.muted.time", duration(seconds)), repairs.length && badge("repaired"), badge(verdict));
    fill(
      this.#body,
      h("div.stack", labelled("Arguments", argumentList(this.#sent)), repairList(repairs)),
      error ? labelled("Error", h("p.notice.bad", error.message)) : labelled("Result", outcome(output, media)),
    );
    this.element.open = true;
  }

  scale(slowest) {
    if (this.seconds !== null) Object.assign(this.#bar, { max: slowest, value: this.seconds, hidden: false });
  }
}

/** What the model sent: parsed if it is JSON, and otherwise as it came. */
function readable(sent) {
  try {
    return typeof sent === "string" ? parse(sent) : sent;
  } catch {
    return sent;
  }
}
