// Calls by day and outcome, as stacked bars. A table has the same figures, for a screen reader and for exact counts.

import { h } from "../lib/dom.js";
import { counted, grouped } from "../lib/format.js";
import { wordFor } from "../lib/status.js";
import { tableParts } from "../lib/widgets.js";

/** From the bottom of a bar to its top. */
const OUTCOMES = ["succeeded", "denied", "refused", "expired", "failed", "unknown"];

const totalOf = (outcomes) => Object.values(outcomes).reduce((sum, count) => sum + count, 0);

export function chart(days) {
  const highest = Math.max(...days.map((day) => totalOf(day.outcomes)));
  if (!highest) return h("p.muted", `No recorded call has ended in the last ${days.length} days.`);
  const bars = days.map((day) => bar(day, highest));
  return [
    h("div.bars", { "aria-hidden": "true" }, bars),
    legend(days),
    h("details", h("summary.muted", "As a table"), h("div.rows", table(days))),
  ];
}

function bar({ date, outcomes }, highest) {
  const total = totalOf(outcomes);
  const present = OUTCOMES.filter((outcome) => outcomes[outcome]);
  const parts = present.map((outcome) => {
    const part = h(`span.swatch.${outcome}`);
    part.style.flexGrow = outcomes[outcome];
    return part;
  });
  const stack = h("div.stacked", parts);
  stack.style.setProperty("--share", total / highest);
  const figures = present.map((outcome) => `${grouped(outcomes[outcome])} ${wordFor(outcome)}`);
  const title = [`${dayName(date)}: ${counted(total, "call")}`, ...figures].join("\n");
  const count = total && h("small.total", total.toLocaleString("en", { notation: "compact" }));
  return h("div.bar", { title }, count, total && stack, h("small.day.muted", dayName(date, { day: "numeric" })));
}

function legend(days) {
  const entries = OUTCOMES.map((outcome) => {
    const count = days.reduce((sum, day) => sum + (day.outcomes[outcome] ?? 0), 0);
    return count && h("li", h(`span.swatch.${outcome}`), `${grouped(count)} ${wordFor(outcome)}`);
  });
  return h("ul.row.legend", entries);
}

function table(days) {
  const countColumn = (outcome) => ({
    title: wordFor(outcome),
    kind: "numeric",
    draw: (day) => grouped(day.outcomes[outcome] ?? 0),
  });
  const columns = [{ title: "Day", kind: "summary", draw: (day) => dayName(day.date) }, ...OUTCOMES.map(countColumn)];
  return h("table", tableParts(columns, days.toReversed()));
}

const dayName = (date, style = { dateStyle: "medium" }) => new Date(`${date}T12:00`).toLocaleDateString([], style);
