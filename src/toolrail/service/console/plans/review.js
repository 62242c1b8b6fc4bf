// One person's review of a plan: which of its calls they can still decide, and which of those are ticked.
//
// A tick is for a call as it was shown. So it is kept under the key of the call's request, which an edit changes, and
// a call that appears or changes during a review starts unticked. The tab remembers the ticks, or a look at one call
// would tick the others again.

import { session } from "../lib/session.js";

export class Review {
  /** Every call of the plan that was put to people, in the script's order. Those that wait have no `outcome`. */
  calls = [];
  #slot;
  /** For each call that has been shown, by its own key: `{version, isTicked}`. */
  #ticks;

  constructor(planKey) {
    this.#slot = `review ${planKey}`;
    this.#ticks = new Map(session.recall(this.#slot));
  }

  /** Takes the plan as it now stands. A new review starts with everything ticked. */
  update({ pending, others }) {
    this.calls = [...pending, ...others].sort((one, other) => one.position - other.position);
    if (!pending.length) this.#ticks.clear();
    const { tickable } = this;
    const unseen = tickable.filter((call) => !this.#ticks.has(call.call_key));
    const isNewReview = unseen.length === tickable.length;
    for (const call of unseen) this.#set(call, isNewReview || isApprovedByMe(call));
    this.#save();
  }

  /** The calls that have not started and still may: those that wait, and those that are approved. */
  get open() {
    return this.calls.filter((call) => !call.outcome || call.outcome.status === "approved");
  }

  /** What "Deny all" denies. It takes back the approvals that have been given, or those calls would still run. */
  get deniable() {
    return this.open.filter((call) => call.may_decide);
  }

  /** The calls that have a box. There are none unless this person has an approval to give. */
  get tickable() {
    if (!this.calls.some((call) => call.may_approve)) return [];
    return this.deniable.filter((call) => call.may_approve || call.outcome || isApprovedByMe(call));
  }

  get ticked() {
    return this.tickable.filter((call) => this.isTicked(call));
  }

  get unticked() {
    return this.tickable.filter((call) => !this.isTicked(call));
  }

  isTicked(call) {
    const tick = this.#ticks.get(call.call_key);
    return tick?.version === versionOf(call) ? tick.isTicked : isApprovedByMe(call);
  }

  tick(calls, isTicked) {
    for (const call of calls) this.#set(call, isTicked);
    this.#save();
  }

  #set(call, isTicked) {
    this.#ticks.set(call.call_key, { version: versionOf(call), isTicked });
  }

  #save() {
    session.remember(this.#slot, [...this.#ticks]);
  }
}

const isApprovedByMe = (call) => call.approved_by.includes(session.me.name);

/** To approve a call from its own page is a later word than its tick. */
const versionOf = (call) => `${call.key} ${isApprovedByMe(call)}`;
