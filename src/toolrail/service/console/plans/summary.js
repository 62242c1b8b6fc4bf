// A plan in figures and words.

import { budgetFact, expiryFact, origin } from "../calls/particulars.js";
import { h } from "../lib/dom.js";
import { amount, counted, exceeds, grouped, listed, subtract } from "../lib/format.js";
import { badge, wordFor } from "../lib/status.js";
import { deed, facts, warning } from "../lib/widgets.js";

/** While the plan waits, its title counts the calls that are still open. After that it counts them all. */
export function header(plan, review) {
  const calls = plan.pending.length ? review.open : review.calls;
  const names = new Set(calls.map((call) => call.name));
  const title = `Plan: ${counted(calls.length, "call")} of ${listed(names)}`;
  return h("header.title", h("div", h("h2", title), origin(plan)), statusOf(plan));
}

function statusOf({ pending, decided, outcomes }) {
  if (pending.length) return badge("waiting", "needs approval");
  if (!decided.length) return badge(outcomes.expired ? "expired" : "cancelled");
  return outcomes.expired ? badge("expired", "partly expired") : badge("decided");
}

/** What the plan would do and spend without the calls in `denied`, and what to know before approving that. */
export function forecast(plan, review, denied) {
  const budgets = plan.budgets.map((budget, index) => {
    const saved = denied.map((call) => call.shares[index]);
    return { ...budget, amount: subtract(budget.amount, saved) };
  });
  const expiries = plan.pending.map((call) => call.expires_at).filter(Boolean);
  const figures = facts([
    ...plan.tools.map((tool) => toolFact(tool, review.open, denied)),
    ...budgets.map((budget) => budgetFact(budget, denied.length ? "What is ticked" : "The plan")),
    expiryFact(expiries.length && expiries.reduce((first, at) => Math.min(first, at))),
  ]);
  const exceeded = budgets.filter((budget) => exceeds(budget.amount, budget.left));
  const warnings = [...exceeded.map(overBudget), ...plan.notes];
  return [figures, undoNote(plan), warnings.map((words) => warning(words))];
}

function toolFact({ name, count, totals }, open, denied) {
  const isOwn = (call) => call.name === name;
  const dropped = denied.filter(isOwn);
  const sums = Object.entries(totals).map(([unit, total]) => {
    const saved = dropped.map((call) => call.amounts[unit] ?? "0");
    return `${amount(subtract(total, saved))} ${unit}`;
  });
  const [first, ...others] = [...sums, counted(count - dropped.length, "call")];
  const unasked = count - open.filter(isOwn).length;
  if (unasked > 0) others.push(`${unasked} with no approval to give`);
  return [name, [h("span.figure", first), others.map((words) => h("small.muted", words))]];
}

const overBudget = ({ label, amount: needed, left, limit }) =>
  `Over budget: it needs ${amount(needed)} of the ${amount(left)} that is left of ${amount(limit)} ${label}.`;

function undoNote({ tools, atomic }) {
  const final = tools.filter((tool) => !tool.can_undo).map((tool) => tool.name);
  if (final.length) return warning(`Cannot be undone: ${listed(final)}.`);
  return h(
    "p.muted",
    atomic ? "If a step fails or is denied, the earlier ones are undone." : "Each call can be undone.",
  );
}

/** Who decided how many calls, and how they have turned out. */
export function progress(decided, outcomes, isWaiting) {
  const lines = decided.map(({ type, by, at, count }) => deed(by, at, `${type} ${counted(count, "call")}`));
  const tally = Object.entries(outcomes).map(([status, count]) =>
    badge(status, `${grouped(count)} ${wordFor(status)}`),
  );
  return [lines.length && h("ol.history", lines), !isWaiting && h("div.row.tally", tally)];
}
