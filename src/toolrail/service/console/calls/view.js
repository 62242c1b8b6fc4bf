// The list of recorded calls, newest first, and the page of one.

import { auditTrail } from "../audit/trail.js";
import { get, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { dateFilters, listing, searchFilter, textFilter } from "../lib/listing.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { argumentLine } from "../lib/values.js";
import { backLink, empty, heading } from "../lib/widgets.js";
import { CallCard } from "./card.js";

/** A link to a call's page, by its summary or else by its tool and arguments. */
export function callLink({ call_key, name, summary, arguments: values }) {
  const words = summary ? visible(summary) : [h("code", name), " ", argumentLine(values)];
  return h("a", { href: url`#/calls/${call_key}` }, words);
}

const COLUMNS = {
  Call: callLink,
  Outcome: (call) => badge(call.outcome.status),
  Caller: (call) => session.callerOf(call),
  "Decided by": ({ decisions }) => {
    const names = new Set(decisions.map((decision) => decision.by).filter(Boolean));
    return names.size && h("span.deciders", [...names].join(", "));
  },
  Asked: (call) => moment(call.created, { dated: true }),
};

/** Lists the calls that were made outside a run, or those that `fixed` asks for. */
export async function callListing(route, fixed, nothing) {
  const filters = {
    q: searchFilter("Tool or key"),
    tool: textFilter("Tool"),
    caller: textFilter("Caller"),
    ...dateFilters(),
  };
  const list = await listing({ path: "v1/calls", field: "calls", columns: COLUMNS, filters, fixed, nothing }, route);
  return list.element;
}

export async function callsView(route) {
  const nothing = empty("No calls", "Writes that are made from a tool's form, over HTTP or over MCP show here.");
  return h("div.page.wide", heading("Calls", "Made directly, outside any run"), await callListing(route, {}, nothing));
}

/** One call's card, and every event of it in the audit. Notices link here. */
export async function callView({ name, id, signal }) {
  const call = await get(url`v1/calls/${id}`, signal);
  const trail = auditTrail(call.call_key, signal);
  const card = new CallCard(signal, ({ updated }) => trail.refresh(updated));
  card.showCall(call);
  card.follow();
  return h(
    "div.page.call-page",
    backLink(name === "inbox" ? "Inbox" : "Calls", `#/${name}`),
    heading("Call", h("code.key", call.call_key)),
    card.element,
    trail.element,
  );
}
