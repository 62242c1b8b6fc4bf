// Taking a run's writes back.

import { Requests } from "../calls/requests.js";
import { attempt, button, confirmed } from "../lib/actions.js";
import { get, post, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { announceChange, poll } from "../lib/poll.js";
import { badge } from "../lib/status.js";
import { argumentLine } from "../lib/values.js";
import { failure, warning } from "../lib/widgets.js";

/** A `note` says why a write stays: a person has called its undo off, and that is final. */
const isUndoable = (write) => write.status === "standing" && write.can_undo && !write.note;

export class Undo {
  #path;
  #signal;
  #requests;
  #isFollowing = false;
  #outlet = h("div");
  #report = redrawn(h("div"), report);
  #cards = h("div.stack");
  button = button("Undo…", () => attempt(this.button, this.#outlet, () => this.#undo()));
  element = h("div.stack", this.#outlet, this.#report.element, this.#cards);

  constructor(runId, signal) {
    this.#path = url`v1/runs/${runId}/undo`;
    this.#signal = signal;
    this.#requests = new Requests(signal);
    this.button.hidden = true;
  }

  /** Shows what can be undone and what has been, here or by somebody else. */
  follow() {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    poll(() => this.#look(), this.#signal).catch((error) => fill(this.#outlet, failure(error)));
  }

  async #look() {
    const state = await get(this.#path, this.#signal);
    const waiting = await Promise.all(state.pending.map((key) => get(url`v1/calls/${key}`, this.#signal)));
    this.button.hidden = !(state.may_undo && state.writes.some(isUndoable));
    this.#report.draw(state);
    this.#requests.showInbox(waiting.map((call) => call.pending).filter(Boolean), (card) => this.#cards.append(card));
    return !state.writes.some((write) => write.can_undo && write.status !== "undone");
  }

  async #undo() {
    const { writes } = await get(this.#path, this.#signal);
    const count = writes.filter(isUndoable).length;
    const left = writes.filter((write) => write.status !== "undone").length - count;
    const about = [left && warning(`${counted(left, "write")} cannot be undone, and will stay.`), writeList(writes)];
    if (!(await confirmed(`Undo ${counted(count, "write")}, newest first?`, "Undo", about))) return;
    const after = await post(this.#path).finally(announceChange);
    const isUnchanged = !after.pending.length && after.writes.filter(isUndoable).length === count;
    if (isUnchanged) fill(this.#outlet, warning(`Nothing was undone. ${after.summary}`));
  }
}

function report({ writes, summary, pending }) {
  const hasBegun = pending.length || writes.some((write) => write.status === "undone" || write.note);
  return hasBegun && h("section.card.undo", h("h2", "Undo"), h("p.prose", summary), writeList(writes));
}

function writeList(writes) {
  function line({ name, arguments: values, status, can_undo, note }) {
    const standing = can_undo ? "in effect" : "cannot be undone";
    const state = status === "standing" ? badge(status, standing) : badge(status);
    return h("li", h("p", h("code", name), " ", argumentLine(values), h("small.note", note)), state);
  }
  return h("ol.history.writes", writes.map(line));
}
