// The history of runs, newest first.

import { get, url } from "./api.js";
import { fill, h } from "./dom.js";
import { attempt, badge, choice, duration, empty, heading, moment } from "./widgets.js";

const FILTERS = ["all", "running", "paused", "failed", "completed"];

export async function runsView(signal) {
  const rows = h("tbody");
  const titles = ["Message", "Status", "Caller", "Started", "Took"].map((title) => h("th", title));
  const table = h("div.card.table", h("table.runs", h("thead", h("tr", titles)), rows));
  const none = empty("No runs", "Each chat message starts one.");
  const outlet = h("div");
  const more = h("button", { onclick: () => attempt(more, outlet, load) }, "Show older");
  let query = new URLSearchParams();

  async function load() {
    const asked = query;
    const { runs, next } = await get(`v1/runs?${asked}`, signal);
    if (asked !== query) return;
    fill(rows, asked.has("after") && [...rows.children], runs.map(row));
    query.set("after", next);
    more.hidden = !next;
    table.hidden = !rows.children.length;
    none.hidden = !table.hidden;
  }

  function filter(status) {
    query = new URLSearchParams(status === "all" ? {} : { status });
    attempt(more, outlet, load);
  }

  await load();
  return h("div.page.wide", heading("Runs", null, choice("Status", FILTERS, filter)), table, none, outlet, more);
}

function row({ run_id, title, status, caller, created, updated }) {
  return h(
    "tr",
    h("td", h("a", { href: url`#/runs/${run_id}` }, title || run_id)),
    h("td", badge(status)),
    h("td.muted", caller),
    h("td.muted", moment(created)),
    h("td.muted", !["running", "paused"].includes(status) && duration(updated - created)),
  );
}
