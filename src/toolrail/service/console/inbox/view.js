// The inbox: what waits for a person, oldest first. A decided card stays in its place, and shows what came of it.

import { callListing } from "../calls/list.js";
import { Requests } from "../calls/requests.js";
import { get } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { empty, failure, heading, pager, tabs } from "../lib/widgets.js";

const PAGE_SIZE = 100;
const TABS = { Waiting: "#/inbox", "Decided by you": "#/decided" };

export async function inboxView({ query, signal }) {
  const page = Math.max(0, Number.parseInt(query.get("page")) - 1 || 0);
  const [cards, note, top, bottom] = [h("div.stack"), h("div"), h("div"), h("div")];
  const requests = new Requests(signal);
  const turn = (to) => (location.hash = `#/inbox?page=${to + 1}`);
  const pagers = [top, bottom].map((place) => redrawn(place, (total) => pager(page, PAGE_SIZE, total, turn)));
  const nothing = empty(
    "Nothing waits",
    "Calls that need approval or a result, or whose outcome is unknown, show here.",
  );

  async function look() {
    const { pending, total } = await get(`v1/pending?fold=plans&limit=${PAGE_SIZE}&offset=${page * PAGE_SIZE}`, signal);
    requests.showInbox(pending, (card) => cards.append(card));
    for (const draw of pagers) draw(total);
    fill(note, !requests.size && !total && nothing);
  }

  await look();
  poll(look, signal).catch((error) => fill(note, failure(error)));
  return h(
    "div.page",
    heading("Inbox", "Oldest first. A call runs as soon as it is approved.", tabs(TABS, "Waiting")),
    top,
    cards,
    note,
    bottom,
  );
}

export async function decidedView(route) {
  const nothing = empty(
    "No decisions yet",
    "What you approve, deny, settle or answer shows here, with what came of it.",
  );
  const list = await callListing(route, { decided_by: session.me.name }, nothing);
  return h("div.page.wide", heading("Inbox", "What came of your decisions", tabs(TABS, "Decided by you")), list);
}
