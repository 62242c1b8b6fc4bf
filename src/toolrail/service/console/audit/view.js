// The audit: who asked, decided and ran what, newest first.

import { attempt, button } from "../lib/actions.js";
import { download, query, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { choiceFilter, dateFilters, listing, textFilter } from "../lib/listing.js";
import { session } from "../lib/session.js";
import { argumentLine } from "../lib/values.js";
import { empty, heading } from "../lib/widgets.js";
import { EVENTS, eventBadge, eventWord, remark } from "./events.js";

const COLUMNS = {
  Call: (event) => [subject(event), h("small.remark.muted", remark(event))],
  Event: eventBadge,
  By: actor,
  Time: (event) => moment(event.at, { seconds: true, dated: true }),
};

/** A link to what the event is about, which is a call, a whole run or a switch. */
function subject({ type, key, name, run_id, arguments: values }) {
  if (["disabled", "enabled"].includes(type)) return h("code", name === "*" ? "every write" : name);
  if (["erased", "pruned"].includes(type)) return "The journal";
  if (key === run_id) return h("a", { href: url`#/runs/${run_id}` }, "Run ", h("code", run_id));
  return h("a", { href: url`#/calls/${key}` }, h("code", name), " ", argumentLine(values));
}

/** Whoever decided another's call may not be of its tenant, so the caller is named apart. */
function actor(event) {
  const caller = session.callerOf(event);
  if (event.by === event.caller) return caller;
  return h("span", event.by, caller !== event.caller && h("small.muted", ` for ${caller}`));
}

export async function auditView(route) {
  const filters = {
    tool: textFilter("Tool"),
    by: textFilter("By"),
    caller: textFilter("Caller"),
    type: choiceFilter("Event", Object.keys(EVENTS), eventWord),
    run_id: textFilter("Run"),
    ...dateFilters(),
  };
  const nothing = empty("No events", "Every request, decision, attempt and outcome of a write shows here.");
  const list = await listing(
    { path: "v1/audit", field: "events", columns: COLUMNS, filters, fixed: { order: "newest" }, nothing },
    route,
  );
  const outlet = h("div");
  const save = (format) =>
    attempt(exports, outlet, () => download(`v1/audit?${query({ ...list.bar.asked, format })}`, `audit.${format}`));
  const exports = h(
    "fieldset.actions",
    button("Export CSV", () => save("csv")),
    button("Export JSON lines", () => save("jsonl")),
  );
  return h("div.page.wide", heading("Audit", "Who asked, decided and ran what", exports), outlet, list.element);
}
