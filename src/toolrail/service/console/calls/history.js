// Who decided what about a call, and what came of it.

import { h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { show } from "../lib/json.js";
import { argumentLine, coloured, nameOf } from "../lib/values.js";
import { resultOf } from "./result.js";

const VERBS = { approved: "approved", denied: "denied", edited: "changed", answered: "gave its result" };

/** Every decision, oldest first. */
export function history({ decisions = [], arguments: latest }) {
  const line = (decision) =>
    h(
      "li",
      h("p", h("strong", decision.by ?? "Somebody"), " ", deed(decision, latest)),
      h("small.muted", moment(decision.at, { seconds: true })),
    );
  return decisions.length && h("ol.history", decisions.map(line));
}

function deed({ type, reason, happened, arguments: then, before }, latest) {
  if (type === "settled")
    return happened === null ? "settled it" : `said that it ${happened ? "happened" : "did not happen"}`;
  if (type === "edited" && before && then) return ["changed ", changes(before, then)];
  const other = then && show(then) !== show(latest) && [" ", argumentLine(then)];
  return [VERBS[type], other, reason && [": ", h("q", reason)]];
}

export function changes(before, after) {
  const changed = Object.keys(after).filter((name) => name in before && show(before[name]) !== show(after[name]));
  if (!changed.length) return "a hidden value"; // A secret has the same mask before and after.
  return changed.map((name, index) => [
    index && ", ",
    h("code", nameOf(name)),
    " from ",
    h("code", coloured(before[name])),
    " to ",
    h("code", coloured(after[name])),
  ]);
}

/** The outcome in a sentence, with the result or the error for those who may read it. */
export function outcomeOf(call) {
  if (call.pending || !call.outcome) return null;
  const { status, text } = call.outcome;
  if (status === "denied") return h("p.outcome", "It did not run."); // The history says who, and why.
  const isNews = ["failed", "refused"].includes(status) && call.error && !text.includes(call.error.detail);
  const isUnderWay = ["approved", "running"].includes(status);
  return [
    h(isUnderWay ? "p.outcome.working" : "p.outcome", text, isNews && ` ${call.error.detail}`),
    "result" in call && resultOf(call.result, call.media),
  ];
}
