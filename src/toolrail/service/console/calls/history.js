// Who decided what about a call, and what came of it.

import { url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { show } from "../lib/json.js";
import { argumentLine, coloured, nameOf } from "../lib/values.js";
import { deed } from "../lib/widgets.js";
import { resultOf } from "./result.js";

const VERBS = { approved: "approved", denied: "denied", edited: "changed", answered: "gave its result" };

/** Every decision, oldest first. */
export function history({ decisions = [], arguments: latest }) {
  const lines = decisions.map((decision) => deed(decision.by, decision.at, inWords(decision, latest)));
  return lines.length && h("ol.history", lines);
}

function inWords({ type, reason, happened, run, standing, under, arguments: then, before }, latest) {
  if (type === "settled") {
    if (happened === null) return "settled it";
    return happened ? "said that it happened" : `said that it did not happen${run ? ", and is to run" : ""}`;
  }
  if (standing) return "approved it, and the tool's later calls";
  if (under) return ["approved it in advance, by a ", h("a", { href: url`#/calls/${under}` }, "standing approval")];
  if (type === "edited" && before && then) return ["changed ", changes(before, then)];
  const other = then && show(then) !== show(latest) && [" ", argumentLine(then)];
  return [VERBS[type], other, reason && [": ", h("q", reason)]];
}

/** What an edit changed, in words. */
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
  const error = call.error?.summary ?? call.error?.detail;
  const isNews = ["failed", "refused"].includes(status) && error && !text.includes(error);
  const isUnderWay = ["approved", "running"].includes(status) && !call.is_switched_off;
  return [
    h(isUnderWay ? "p.outcome.working" : "p.outcome", text, isNews && ` ${error}`),
    "result" in call && resultOf(call.result, call.media),
  ];
}
