// The history of runs, newest first.

import { url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { choiceFilter, dateFilters, listing, searchFilter, textFilter } from "../lib/listing.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { empty, heading } from "../lib/widgets.js";

const UNDER_WAY = ["running", "paused"];
const STATUSES = [
  ...UNDER_WAY,
  "completed",
  "failed",
  "cancelled",
  "cut_off",
  "max_iterations",
  "token_budget",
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
