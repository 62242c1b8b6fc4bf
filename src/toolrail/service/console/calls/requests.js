// The cards of the calls that wait: one for each call, and one for all the calls of a plan.

import { isOpen } from "../lib/status.js";
import { PlanCard } from "../plans/card.js";
import { CallCard } from "./card.js";

const SETTLING_MILLISECONDS = 500;

export class Requests {
  #cards = new Map();
  #heights = new Map();
  #resizes = new ResizeObserver((entries) => entries.forEach((entry) => this.#resized(entry.target)));
  #signal;
  #onChange;

  /** It calls `onChange` whenever a card changes, with the call if it is a call's. */
  constructor(signal, onChange) {
    this.#signal = signal;
    this.#onChange = onChange;
  }

  get size() {
    return this.#cards.size;
  }

  get isWaiting() {
    return [...this.#cards.values()].some((card) => card.isWaiting);
  }

  /** Gives the card of a pending call. If there is none, it makes one, and gives its element to `add`. */
  cardOf(pending, add) {
    const plan = ["approval", "switch"].includes(pending.waits_for) && pending.plan;
    const key = plan ? `plan ${plan}` : pending.call_key;
    if (!this.#cards.has(key)) {
      const card = plan ? new PlanCard(plan, this.#signal, this.#onChange) : new CallCard(this.#signal, this.#onChange);
      this.#cards.set(key, card);
      add(card.element);
      this.#resizes.observe(card.element);
      card.showPending(pending);
    }
    return this.#cards.get(key);
  }

  /** Takes a page of the inbox. A card that is no longer on it finds out what became of its call. */
  showInbox(page, add) {
    const listed = new Map(page.map((pending) => [this.cardOf(pending, add), pending]));
    for (const card of this.#cards.values()) {
      if (listed.has(card)) card.showPending(listed.get(card));
      else card.follow();
    }
  }

  /** Takes a run's records, by their keys. Those that have ended need no request of their own. */
  showRecords(records) {
    for (const [key, card] of this.#cards) {
      const record = records.get(key);
      if (record && !isOpen(record)) card.showCall(record);
      else card.follow();
    }
  }

  /** The cards below have just moved, so a click now was aimed at something else. */
  #resized(element) {
    const before = this.#heights.get(element);
    this.#heights.set(element, element.offsetHeight);
    if (!before || before === element.offsetHeight) return;
    const elements = [...this.#cards.values()].map((card) => card.element);
    const ignoreClicks = { pointerEvents: ["none", "none"] };
    for (const below of elements.slice(elements.indexOf(element) + 1))
      below.animate(ignoreClicks, SETTLING_MILLISECONDS);
  }
}
