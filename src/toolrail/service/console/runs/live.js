// A run, kept up to date: from the stream that starts it, and then from the journal, whoever works on it.

import { events, get, post, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { announceChange, poll } from "../lib/poll.js";
import { isOpen, UNDER_WAY } from "../lib/status.js";
import { signalSource } from "../lib/timing.js";
import { deed, failure } from "../lib/widgets.js";
import { isResumable } from "./controls.js";
import { isHalt, Transcript } from "./transcript.js";

export class LiveRun {
  id = null;
  /** Its recorded calls, as they were last read. */
  calls = [];
  #place = h("div");
  #outlet = h("div");
  #orders = redrawn(h("div"), orderList);
  element = h("div.transcript", this.#place, this.#orders.element, this.#outlet);
  #signal;
  #onChange;
  #transcript;
  #newDrawing;
  /** Aborts the stream that started the run. */
  #stream = new AbortController();
  /** The last step that is shown, or null while one is shown in part. */
  #step = null;

  /** It calls `onChange` whenever something new is shown, and stops following on `signal`. */
  constructor(signal, onChange) {
    this.#signal = signal;
    this.#onChange = onChange;
    this.#newDrawing = signalSource(signal);
  }

  get status() {
    return this.#transcript?.status ?? "running";
  }

  get isUnderWay() {
    return UNDER_WAY.includes(this.status);
  }

  /** A failed run can be resumed by anybody who manages it, until it is cancelled. */
  get canBeCancelled() {
    return this.id !== null && (this.isUnderWay || this.status === "failed");
  }

  /** Sends a message, and calls `onStart` once it has a run. It throws only if it never hears of one. */
  async start(message, idempotencyKey, onStart) {
    const signal = AbortSignal.any([this.#signal, this.#stream.signal]);
    const request = { method: "POST", body: { ...message, stream: true }, idempotencyKey, signal };
    try {
      for await (const event of events("v1/chat", request)) {
        if (!this.id) {
          this.id = event.run_id;
          this.#clear();
          onStart();
        }
        this.#add(event);
      }
    } catch (error) {
      if (!this.id) throw error;
    }
    if (!this.id) throw new Error("The service did not answer.");
    this.#follow();
  }

  /** Shows a stored run from its page, and follows it. */
  open(page) {
    this.id = page.run_id;
    if (!this.#show(page)) this.#follow();
  }

  async cancel() {
    await post(url`v1/runs/${this.id}/cancel`);
    this.#stream.abort(); // It would say nothing until a running call has finished, but the journal knows already.
    announceChange();
  }

  /** A later message has taken over, so this run is not to be resumed. */
  retire() {
    this.element.classList.add("retired");
  }

  get #mayResume() {
    return isResumable(this.status) && !this.element.matches(".retired");
  }

  #follow() {
    poll(() => this.#look(), this.#signal).catch((error) => fill(this.#outlet, failure(error)));
  }

  /** Reads the page, for the calls' records, and then the events up to the next halt. Tells whether that is all. */
  async #look() {
    const isFinal = this.#show(await get(url`v1/runs/${this.id}`, this.#signal));
    if (!this.isUnderWay) return isFinal;
    // A browser opens only six connections to a site, so a hidden tab gives up its stream.
    const visit = new AbortController();
    document.addEventListener("visibilitychange", () => visit.abort(), { signal: visit.signal });
    try {
      const signal = AbortSignal.any([this.#signal, visit.signal]);
      for await (const event of events(url`v1/runs/${this.id}/events?after=${this.#step}`, { signal })) {
        this.#add(event);
        if (isHalt(event)) break;
      }
    } finally {
      visit.abort();
    }
    return false;
  }

  /** Tells whether nothing more can happen. Somebody may resume a failed run, and a write may outlast its run. */
  #show(page) {
    if (this.#step === null) this.#clear();
    const shown = this.#step ?? -1;
    for (const event of page.events) if (event.step > shown) this.#transcript.add(event);
    this.#step = page.events.at(-1).step;
    this.#transcript.showRecords(page);
    this.#orders.draw(page.orders);
    if (!this.isUnderWay) fill(this.#outlet);
    this.calls = page.calls;
    this.#onChange();
    return !this.isUnderWay && !this.#mayResume && !page.calls.some(isOpen);
  }

  #add(event) {
    this.#step = isHalt(event) ? event.step : null;
    fill(this.#outlet, event.type === "error" && failure({ message: event.error.detail, body: event.error }));
    this.#transcript.add(event);
    this.#onChange();
    if (isHalt(event) || event.type === "error") announceChange();
  }

  #clear() {
    this.#transcript = new Transcript(this.#newDrawing(), this.#onChange);
    fill(this.#place, this.#transcript.element);
  }
}

/** Who cancelled or resumed the run. */
function orderList(orders) {
  const lines = orders.map(({ type, by, at }) =>
    deed(by, at, type === "run_cancelled" ? "cancelled it" : "resumed it"),
  );
  return lines.length && h("ol.history.orders", lines);
}
