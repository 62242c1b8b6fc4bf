// Which calls of a plan are ticked. The tab remembers it, or a look at one call would tick the others again.

import { session } from "../lib/session.js";

export class Ticks {
  #slot;
  /** For each call that has been shown, the key of the request that is ticked, or null. */
  #ticked;

  constructor(planKey) {
    this.#slot = `ticks ${planKey}`;
    this.#ticked = new Map(session.recall(this.#slot));
  }

  /** A new review starts with everything ticked. A call that appears or changes during one is unticked. */
  meet(calls) {
    if (!calls.length) this.#ticked.clear();
    const unseen = calls.filter((call) => !this.#ticked.has(call.call_key));
    this.set(unseen, unseen.length === calls.length);
  }

  has(call) {
    return this.#ticked.get(call.call_key) === call.key;
  }

  set(calls, isTicked) {
    for (const call of calls) this.#ticked.set(call.call_key, isTicked ? call.key : null);
    session.remember(this.#slot, [...this.#ticked]);
  }
}
