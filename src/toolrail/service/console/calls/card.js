// One recorded call: what is asked of people while it waits, and then who decided what, and what came of it.

import { get, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { isOpen } from "../lib/status.js";
import { failure } from "../lib/widgets.js";
import { Answers } from "./answers.js";
import { Excerpt } from "./excerpt.js";
import { history, outcomeOf } from "./history.js";
import { alerts, particulars, titleOf } from "./particulars.js";

export class CallCard {
  element = h("section.card.decision", { tabindex: -1 });
  /** Whether it waits for a person. */
  isWaiting = false;
  #signal;
  #onChange;
  #call;
  #following = null;
  #hasEnded = false;
  /** Counts what has been shown, so that a slow answer never replaces a newer one. */
  #version = 0;
  #answers = new Answers((call) => this.#answered(call));
  #problem = h("div");
  #excerpt;
  #title = redrawn(h("div.stack"), (call) => [titleOf(call), alerts(call)]);
  #particulars = redrawn(h("div.stack"), particulars);
  #history = redrawn(h("div.stack"), (call) => [history(call), outcomeOf(call)]);

  /** It calls `onChange` with each state that it shows, and stops following on `signal`. */
  constructor(signal, onChange = () => {}) {
    this.#signal = signal;
    this.#onChange = onChange;
    this.#excerpt = new Excerpt(signal);
    const parts = [this.#title, this.#excerpt, this.#particulars, this.#history, this.#answers];
    this.element.append(...parts.map((part) => part.element), this.#problem);
  }

  /** Shows a line of the inbox. Of a request that is not the call's first, the card reads the record, for its history. */
  showPending(pending) {
    const isAsFirstSeen = !this.#call || (!this.#following && this.#call.key === pending.key);
    if (isAsFirstSeen) this.showCall({ ...pending, pending });
    if (isAsFirstSeen && pending.key === pending.call_key) return;
    if (this.#hasEnded) this.#following = null; // A call that failed can be sent again, and then asks again.
    this.follow();
  }

  showCall(call) {
    this.#version++;
    this.#call = call;
    this.isWaiting = Boolean(call.pending);
    this.element.classList.toggle("closed", !this.isWaiting);
    this.element.ariaLabel = call.summary || call.name;
    this.#title.draw(call);
    this.#excerpt.show(call, call.key);
    this.#particulars.draw(call, Math.floor(Date.now() / 60_000)); // Each minute too, as the expiry draws near.
    this.#history.draw(call);
    this.#answers.offer(call);
    this.#onChange(call);
  }

  /** Reads the call again and again, until it has its outcome. */
  follow() {
    const failed = (error) => fill(this.#problem, failure(error));
    if (this.#following) return;
    this.#hasEnded = false;
    this.#following = poll(() => this.#look(), this.#signal).catch(failed);
  }

  async #look() {
    const version = this.#version;
    const call = await get(url`v1/calls/${this.#call.key}`, this.#signal);
    if (version !== this.#version) return false;
    this.showCall(call);
    this.#hasEnded = !isOpen(call);
    return this.#hasEnded;
  }

  #answered(call) {
    if (call) {
      this.showCall(call);
      this.element.focus({ preventScroll: true });
    }
    if (this.#hasEnded) this.#following = null; // A look has overtaken this answer, which is older than the outcome.
    this.follow();
  }
}
