// Recorded calls, newest first: those made outside a run, or those that one person decided.

import { url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { dateFilters, listing, searchFilter, textFilter } from "../lib/listing.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { argumentLine } from "../lib/values.js";
import { empty, heading } from "../lib/widgets.js";

const COLUMNS = {
  Call: ({ call_key, name, summary, arguments: values }) =>
    h(
      "a",
      { href: url`#/calls/${call_key}` },
      summary ? visible(summary) : [h("code", name), " ", argumentLine(values)],
    ),
  Outcome: (call) => badge(call.outcome.status),
  Caller: (call) => session.callerOf(call),
  "Decided by": ({ decisions }) => {
    const names = new Set(decisions.map((decision) => decision.by).filter(Boolean));
    return names.size && h("span.deciders", [...names].join(", "));
  },
  Asked: (call) => moment(call.created, { dated: true }),
};

export async function callListing(route, fixed, nothing) {
  const filters = {
    q: searchFilter("Tool or key"),
    tool: textFilter("Tool"),
    caller: textFilter("Caller"),
    ...dateFilters(),
  };
  return (await listing({ path: "v1/calls", field: "calls", columns: COLUMNS, filters, fixed, nothing }, route))
    .element;
}

export async function callsView(route) {
  const nothing = empty("No calls", "Writes that are made from a tool's form, over HTTP or over MCP show here.");
  return h("div.page.wide", heading("Calls", "Made directly, outside any run"), await callListing(route, {}, nothing));
}
