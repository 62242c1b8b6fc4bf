// The inbox: approvals and unknown outcomes, oldest first. A decided one stays, so that the others do not move.

import { get, sleep } from "./api.js";
import { decisions } from "./decision.js";
import { fill, h } from "./dom.js";
import { empty, failure, heading } from "./widgets.js";

const POLL_MILLISECONDS = 2000;

export async function inboxView(_, signal) {
  const cards = h("div.stack");
  const note = h("div");
  const showWaiting = decisions((card) => cards.append(card));
  let known;

  async function refresh() {
    const { pending, total } = await get("v1/pending", signal);
    const more = total - pending.length;
    showWaiting(pending);
    if (total !== known) dispatchEvent(new Event("pendingchange"));
    known = total;
    if (cards.children.length) fill(note, more > 0 && h("p.muted", `${more} more will show as these are decided.`));
    else fill(note, empty("Nothing waits", "Calls that need approval, or whose outcome is unknown, show up here."));
  }

  async function keepFresh() {
    while (!signal.aborted) {
      await sleep(POLL_MILLISECONDS);
      await refresh().catch((error) => fill(note, failure(error)));
    }
  }

  await refresh();
  keepFresh();
  return h("div.page", heading("Inbox", "Once a call is decided, it and its run go on by themselves."), cards, note);
}
