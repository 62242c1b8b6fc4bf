// The overview: what needs a person, how calls have ended, and how far the budgets are used.

import { WAITS_FOR } from "../calls/particulars.js";
import { callLink } from "../calls/view.js";
import { get, query } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { amount, fromNow, grouped, listed, span } from "../lib/format.js";
import { poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { failure, heading } from "../lib/widgets.js";
import { chart } from "./chart.js";
import { standingSection, switchSection } from "./control.js";

/** The sums read two weeks of the audit, so the page rests this many times as long as they took. */
const REST_FACTOR = 20;
const NEARLY_FULL = 0.8;

export async function overviewView({ signal }) {
  const tiles = redrawn(h("div.tiles"), tilesOf);
  const waiting = section("Waiting", backlogList);
  const unknown = section("Unknown outcomes", unknownList);
  const days = section("Calls by day", chart);
  const budgets = section("Budgets", budgetList);
  const outlet = h("div");
  let took = 0;

  async function look() {
    const start = performance.now();
    const overview = await get(`v1/overview?utc_offset=${-new Date().getTimezoneOffset()}`, signal);
    took = performance.now() - start;
    // Ages are put into words here, so that a section is drawn anew only when those words change.
    const groups = overview.waiting.map((group) => ({ ...group, age: span(overview.now - group.oldest) }));
    const doubts = overview.unknown.map((call) => ({ ...call, age: span(overview.now - call.created) }));
    tiles.draw(groups);
    waiting.draw(groups.filter((group) => group.waits_for !== "outcome"));
    unknown.draw(doubts, sizeOf(groups, "outcome"));
    days.draw(overview.days);
    budgets.draw(overview.budgets, overview.budgets_total, overview.unspent, Math.floor(overview.now / 60));
  }

  const [switches, standing] = await Promise.all([switchSection(signal), standingSection(signal), look()]);
  poll(look, signal, { rest: () => took * REST_FACTOR }).catch((error) => fill(outlet, failure(error)));
  const lists = h("div.columns", waiting.element, unknown.element, budgets.element, switches.element, standing);
  const top = heading("Overview", "What needs a person, and how calls have ended");
  return h("div.page.wide.overview", top, outlet, switches.banner, tiles.element, days.element, lists);
}

function section(title, content) {
  return redrawn(h("section.card", { "aria-label": title }), (...data) => [h("h2", title), content(...data)]);
}

const inbox = (filters) => `#/inbox?${query(filters)}`;

function sizeOf(groups, kind) {
  return groups.filter((group) => group.waits_for === kind).reduce((sum, group) => sum + group.size, 0);
}

function tilesOf(groups) {
  return Object.entries(WAITS_FOR).map(([kind, words]) => {
    const size = sizeOf(groups, kind);
    const oldest = groups.find((group) => group.waits_for === kind);
    return h(
      oldest ? "a.card.tile.pending" : "a.card.tile",
      { href: inbox({ waits_for: kind }) },
      h("span.label", words),
      h("p", h("span.figure", grouped(size)), size === 1 ? " call" : " calls"),
      h("small.muted", oldest ? `Oldest: ${oldest.age}` : "None"),
    );
  });
}

function backlogList(groups) {
  if (!groups.length) return h("p.muted", "Nothing waits for approval or a result.");
  const lines = groups.map(({ name, waits_for, size, age }) => {
    const link = h("a", { href: inbox({ tool: name, waits_for }) }, `${grouped(size)} × `, h("code", name));
    return h("li", h("p", link, h("small.muted", ` ${WAITS_FOR[waits_for]}`)), h("small.muted", age));
  });
  return h("ol.history", lines);
}

function unknownList(calls, total) {
  if (!calls.length) return h("p.muted", "The outcome of every write is known.");
  const lines = calls.map((call) => h("li", h("p", callLink(call)), h("small.muted", call.age)));
  const more = total > calls.length && h("a", { href: inbox({ waits_for: "outcome" }) }, `All ${grouped(total)}`);
  return [h("ol.history", lines), more];
}

function budgetList(budgets, total, unspent) {
  if (!budgets.length && !unspent.length) return h("p.muted", "No tool has a budget for an hour, a day or a month.");
  return [
    budgets.length && h("ul.stack", budgets.map(budgetLine)),
    total > budgets.length && h("p.muted", `These are the fullest of ${grouped(total)}.`),
    unspent.length && h("p.muted", `Nothing spent yet: ${listed(unspent)}.`),
  ];
}

function budgetLine({ label, tools, tenant, owner, spent, limit, ends }) {
  const whose = [...new Set([owner, tenant])].filter((name) => name && name !== session.me.tenant).join(" of ");
  const title = whose ? `${label}, for ${whose}` : label;
  return h(
    spent >= NEARLY_FULL * limit ? "li.budget.full" : "li.budget",
    h("div.row", h("strong", title), h("span", `${amount(spent)} of ${amount(limit)}`)),
    h("meter", { max: limit, value: spent, "aria-label": title }),
    h("small.muted", `${listed(tools)} · starts anew ${fromNow(ends)}`),
  );
}
