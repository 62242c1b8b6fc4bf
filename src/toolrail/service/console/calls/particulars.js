// What a person needs to know of a call in order to decide it.

import { url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amount, fromNow, listed, moment } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { argumentList } from "../lib/values.js";
import { facts, warning } from "../lib/widgets.js";

const WAITS_FOR = { approval: "needs approval", outcome: "outcome unknown", result: "waiting for a result" };
const MAX_OPEN_REQUEST = 300;

export function titleOf(call) {
  const { pending, outcome, summary, name } = call;
  const status = pending ? badge("waiting", WAITS_FOR[pending.waits_for]) : badge(outcome.status);
  const plan = call.plan && h("a", { href: url`#/plans/${call.plan}` }, "Open plan");
  const about = origin(call, summary && h("code", name), [
    plan,
    h("a", { href: url`#/calls/${call.call_key}` }, "Details"),
  ]);
  return h("header.title", h("div", h("h2", summary ? visible(summary) : h("code", name)), about), status);
}

/** Who asked and when, with a link to the run for those who may read it. */
export function origin({ caller, tenant, created, run_id }, before, after) {
  const who = caller && h("span", `asked by ${session.callerOf({ caller, tenant })}`);
  const run = run_id && session.owns({ caller }) && h("a.to-run", { href: url`#/runs/${run_id}` }, "Open run");
  return h("small.dotted.muted", before, who, created && moment(created), run, after);
}

export function particulars({ request, arguments: values, pending, call_key }) {
  const isInDoubt = pending?.waits_for === "outcome";
  return [
    pending?.note && warning(pending.note),
    isInDoubt &&
      h("p", "It started, and may or may not have taken effect. Check in the other system before you answer."),
    requestOf(request),
    argumentList(values),
    pending &&
      facts([
        ["Approvals", pending.people > 1 && votes(pending)],
        ...(pending.budgets ?? []).map((budget) => [`Budget: ${budget.label}`, budgetLine(budget)]),
        ["Expires", pending.expires_at && [fromNow(pending.expires_at), h("small.muted", moment(pending.expires_at))]],
        ["Key that the tool was given", pending.waits_for !== "approval" && h("code.key", call_key)],
      ]),
  ];
}

/** The message that led to a call. */
export function requestOf(request) {
  if (!request) return null;
  const words = h("p.prose", request);
  const isLong = request.length > MAX_OPEN_REQUEST;
  return h("blockquote.request", isLong ? h("details", h("summary", `${request.slice(0, 80)}…`), words) : words);
}

function votes({ approved_by, people }) {
  const who = approved_by.length ? `${listed(approved_by)} approved` : "Nobody yet";
  return [`${approved_by.length} of ${people}`, h("small.muted", who)];
}

export function budgetLine({ amount: asked, left, limit }, spender = "This") {
  const isOver = Number(asked) > Number(left);
  return [
    `${amount(left)} of ${amount(limit)} left`,
    h("meter", { max: limit, value: left, "aria-hidden": "true" }),
    h(isOver ? "small.over" : "small.muted", `${spender} takes ${amount(asked)}${isOver ? ", which is too much" : ""}`),
  ];
}
