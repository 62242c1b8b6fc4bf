// The inbox: what waits for a person, oldest first. A decided card stays in its place, and shows what came of it.

import { WAITS_FOR } from "../calls/particulars.js";
import { Requests } from "../calls/requests.js";
import { callListing } from "../calls/view.js";
import { get, query } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { choiceFilter, FilterBar, noMatches, searchFilter, textFilter } from "../lib/listing.js";
import { poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { signalSource } from "../lib/timing.js";
import { empty, failure, heading, pager, tabs } from "../lib/widgets.js";

const PAGE_SIZE = 100;
const TABS = { Waiting: "#/inbox", "Decided by you": "#/decided" };

export async function inboxView(route) {
  const filters = {
    q: searchFilter("Summary, argument or key"),
    tool: textFilter("Tool"),
    caller: textFilter("Caller"),
    waits_for: choiceFilter("State", Object.keys(WAITS_FOR), (kind) => WAITS_FOR[kind]),
  };
  const place = h("div");
  const newSignal = signalSource(route.signal);
  const bar = new FilterBar(filters, route, () => show(0));

  async function show(page) {
    const signal = newSignal();
    const list = await pendingList(bar, page, signal).catch(failure);
    if (!signal.aborted) fill(place, list);
  }

  await show(Math.max(0, Number.parseInt(route.query.get("page")) - 1 || 0));
  const top = heading("Inbox", "Oldest first. A call runs as soon as it is approved.", tabs(TABS, "Waiting"));
  return h("div.page.inbox", top, bar.element, place);
}

/** One page of the cards that match the filters in `bar`, counted from 0. It follows the inbox until `signal` aborts. */
async function pendingList(bar, page, signal) {
  const path = `v1/pending?${query({ fold: "plans", limit: PAGE_SIZE, offset: page * PAGE_SIZE, ...bar.asked })}`;
  const cards = h("div.stack");
  const requests = new Requests(signal);
  const turn = (to) => location.assign(`#/inbox?${query({ ...bar.typed, page: to + 1 })}`);
  const pagerOf = (total) => pager(page, PAGE_SIZE, total, turn);
  const top = redrawn(h("div"), (total, isEmpty) => !isEmpty && pagerOf(total));
  const bottom = redrawn(h("div"), (total, isEmpty) => (isEmpty ? whyEmpty(total) : pagerOf(total)));

  function whyEmpty(total) {
    const first = h("a", { href: `#/inbox?${query(bar.typed)}` }, "the first page");
    if (total) return empty("Nothing waits on this page", "The calls that still wait begin on ", first, ".");
    if (bar.isSet) return noMatches();
    return empty("Nothing waits", "Calls that need approval or a result, or whose outcome is unknown, show here.");
  }

  async function look() {
    const { pending, total } = await get(path, signal);
    requests.showInbox(pending, (card) => cards.append(card));
    top.draw(total, !requests.size);
    bottom.draw(total, !requests.size);
  }

  await look();
  poll(look, signal).catch((error) => fill(bottom.element, failure(error)));
  return h("div.stack", top.element, cards, bottom.element);
}

export async function decidedView(route) {
  const nothing = empty(
    "No decisions yet",
    "What you approve, deny, settle or answer shows here, with what came of it.",
  );
  const list = await callListing(route, { decided_by: session.me.name }, nothing);
  return h("div.page.wide", heading("Inbox", "What came of your decisions", tabs(TABS, "Decided by you")), list);
}
