// The history of runs, newest first, and the page of one.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { choiceFilter, dateFilters, listing, searchFilter, textFilter } from "../lib/listing.js";
import { session } from "../lib/session.js";
import { badge, UNDER_WAY } from "../lib/status.js";
import { backLink, empty, heading } from "../lib/widgets.js";
import { cancelButton } from "./controls.js";
import { LiveRun } from "./live.js";
import { Undo } from "./undo.js";

const STATUSES = [
  ...UNDER_WAY,
  "completed",
  "failed",
  "cancelled",
  "cut_off",
  "max_iterations",
  "token_budget",
  "cost_budget",
  "stalled",
  "refused",
];
const COLUMNS = {
  Message: ({ run_id, title }) => h("a", { href: url`#/runs/${run_id}` }, title || run_id),
  Status: (run) => badge(run.status),
  Caller: (run) => session.callerOf(run),
  Started: (run) => moment(run.created, { dated: true }),
  Took: (run) => !UNDER_WAY.includes(run.status) && duration(run.updated - run.created),
};

export async function runsView(route) {
  const filters = {
    q: searchFilter("Message or id"),
    status: choiceFilter("Status", STATUSES),
    tool: textFilter("Tool"),
    caller: textFilter("Caller"),
    ...dateFilters(),
  };
  const nothing = empty("No runs", "Each chat message starts one.");
  const list = await listing({ path: "v1/runs", field: "runs", columns: COLUMNS, filters, nothing }, route);
  return h("div.page.wide", heading("Runs", "Each message to the agent, and what it did"), list.element);
}

/** One run: its steps with their times, who decided what, and the controls to cancel or undo it. */
export async function runView({ id, signal }) {
  const page = await get(url`v1/runs/${id}`, signal);
  const status = h("span.status");
  const outlet = h("div");
  const cancel = cancelButton(outlet, () => run);
  const undo = new Undo(id, signal);
  const run = new LiveRun(signal, () => {
    fill(status, badge(run.status));
    cancel.hidden = !run.canBeCancelled;
    if (!run.isUnderWay && run.calls.some((call) => call.can_undo)) undo.follow();
  });
  run.open(page);
  const about = h(
    "span.row",
    status,
    h("code", id),
    page.caller && h("span", `for ${session.callerOf(page)}`),
    moment(page.created, { dated: true }),
    (page.conversation || page.previous_run_id) && h("a", { href: url`#/conversations/${id}` }, "Conversation"),
    h("a", { href: url`#/audit?run_id=${id}` }, "Audit"),
  );
  const top = heading("Run", about, h("div.actions", cancel, undo.button));
  return h("div.page", backLink("Runs", "#/runs"), top, outlet, undo.element, run.element);
}
