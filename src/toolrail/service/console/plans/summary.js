// A plan in figures and words.

import { budgetLine } from "../calls/particulars.js";
import { h } from "../lib/dom.js";
import { amount, counted, fromNow, listed, moment, sum } from "../lib/format.js";
import { badge, wordFor } from "../lib/status.js";
import { facts, warning } from "../lib/widgets.js";

export function titleOf({ pending, tools }) {
  const asked = tools.filter((tool) => tool.waiting).map((tool) => tool.name);
  return pending.length ? `Plan: ${counted(pending.length, "call")} of ${listed(asked)}` : "Plan";
}

/** What each tool would do without the calls in `unticked`, the budgets, and the first expiry. */
export function totals({ tools, budgets, pending }, unticked) {
  const tool = ({ name, count, waiting, totals }) => {
    const left = unticked.filter((call) => call.name === name);
    const total = ([unit, all]) =>
      `${amount(sum([all, ...left.map((call) => `-${call.amounts[unit] ?? 0}`)]))} ${unit}`;
    const [first, ...others] = [...Object.entries(totals).map(total), counted(count - left.length, "call")];
    const unasked = count > waiting && `${count - waiting} with no approval to give`;
    return [name, [h("span.figure", first), [...others, unasked].map((words) => words && h("small.muted", words))]];
  };
  const expiry = pending.reduce((first, call) => Math.min(first, call.expires_at ?? Infinity), Infinity);
  return facts([
    ...tools.map(tool),
    ...budgets.map((budget) => [`Budget: ${budget.label}`, budgetLine(budget, "The whole plan")]),
    ["Expires", expiry < Infinity && [fromNow(expiry), h("small.muted", moment(expiry))]],
  ]);
}

/** What cannot be undone, and whatever else the service warns of. */
export function cautions({ tools, atomic, warnings }) {
  const final = tools.filter((tool) => !tool.can_undo).map((tool) => tool.name);
  const undo = atomic ? "If a step fails or is denied, the earlier ones are undone." : "Each call can be undone.";
  return [
    final.length ? warning(`Cannot be undone: ${listed(final)}.`) : h("p.muted", undo),
    warnings.map((words) => warning(words)),
  ];
}

/** Who decided how many calls, and how they have turned out. */
export function progress(decided, outcomes, isWaiting) {
  const line = ({ type, by, at, count }) =>
    h(
      "li",
      h("p", h("strong", by ?? "Somebody"), ` ${type} ${counted(count, "call")}`),
      h("small.muted", moment(at, { seconds: true })),
    );
  const tally = Object.entries(outcomes).map(([status, count]) =>
    badge(status, `${count.toLocaleString("en")} ${wordFor(status)}`),
  );
  return [
    decided.length && h("ol.history", decided.map(line)),
    (decided.length || !isWaiting) && h("div.row.tally", tally),
  ];
}
