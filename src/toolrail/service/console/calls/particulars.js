// What a person needs to know of a call in order to decide it.

import { url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, exceeds, fromNow, listed, moment } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { argumentList } from "../lib/values.js";
import { facts, warning } from "../lib/widgets.js";

export const WAITS_FOR = { approval: "needs approval", outcome: "outcome unknown", result: "waiting for a result" };
const IN_DOUBT = "It started, and may or may not have taken effect. Check in the other system before you answer.";

export function titleOf(call) {
  const { pending, outcome, summary, name } = call;
  const status = pending ? badge("waiting", WAITS_FOR[pending.waits_for]) : badge(outcome.status);
  const plan = call.plan && h("a", { href: url`#/plans/${call.plan}` }, "Open plan");
  const details = h("a", { href: url`#/calls/${call.call_key}` }, "Details");
  const about = origin(call, summary && h("code", name), [plan, details]);
  return h("header.title", h("div", h("h2", summary ? visible(summary) : h("code", name)), about), status);
}

/** Who asked and when, with a link to the run for those who may read it. */
export function origin({ caller, tenant, created, run_id }, before, after) {
  const who = caller && h("span", `asked by ${session.callerOf({ caller, tenant })}`);
  const run = run_id && session.owns({ caller }) && h("a.to-run", { href: url`#/runs/${run_id}` }, "Open run");
  return h("small.dotted.muted", before, who, created && moment(created), run, after);
}

/** What the approver should know before they read on. */
export function alerts({ pending }) {
  const isInDoubt = pending?.waits_for === "outcome";
  return [pending?.note && warning(pending.note), isInDoubt && h("p", IN_DOUBT)];
}

export function particulars({ arguments: values, pending, call_key }) {
  if (!pending) return argumentList(values);
  const budgets = (pending.budgets ?? []).map((budget) => budgetFact(budget, "This"));
  return [
    argumentList(values, pending.unknown_arguments),
    facts([
      ["Approvals", pending.people > 1 && votes(pending)],
      ...budgets,
      expiryFact(pending.expires_at),
      ["Key that the tool was given", pending.waits_for !== "approval" && h("code.key", call_key)],
    ]),
  ];
}

export const expiryFact = (at) => ["Expires", at && [fromNow(at), h("small.muted", moment(at))]];

function votes({ approved_by, people }) {
  const who = approved_by.length ? `${listed(approved_by)} approved` : "Nobody yet";
  return [`${approved_by.length} of ${people}`, h("small.muted", who)];
}

/** What is left of a budget, and what the `spender` would take of it. */
export function budgetFact({ label, amount: asked, left, limit }, spender) {
  const takes = `${spender} takes ${amount(asked)}`;
  const content = [
    `${amount(left)} of ${amount(limit)} left`,
    h("meter", { max: limit, value: left, "aria-hidden": "true" }),
    exceeds(asked, left) ? h("small.over", `${takes}, which is too much`) : h("small.muted", takes),
  ];
  return [`Budget: ${label}`, content];
}
