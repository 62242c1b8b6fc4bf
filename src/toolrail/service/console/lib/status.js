// The word and the colour for each status of a call, a run or a tool.

import { h } from "./dom.js";

const TONES = {
  good: ["read", "succeeded", "completed", "approved", "answered", "undone"],
  warn: ["write", "paused", "waiting", "awaiting_result", "unknown", "warning", "repaired", "edited", "requested"],
  busy: ["running", "idempotent", "transaction", "started"],
  bad: ["error", "failed", "denied", "refused", "cut_off", "stalled", "max_iterations", "token_budget", "cost_budget"],
};
const WORDS = {
  awaiting_result: "waiting for a result",
  unknown: "outcome unknown",
  not_happened: "did not happen",
  max_iterations: "out of turns",
  token_budget: "out of tokens",
  cost_budget: "out of budget",
};
const OPEN = ["waiting", "approved", "running", "awaiting_result", "unknown"];

/** The statuses of a run that has not ended. */
export const UNDER_WAY = ["running", "paused"];

export const wordFor = (status) => WORDS[status] ?? status.replaceAll("_", " ");

export function badge(status, word = wordFor(status)) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
  return h(`span.badge.${tone}`, word);
}

/** Whether a recorded call's outcome is still to come. */
export const isOpen = (call) => Boolean(call.pending) || (call.state !== "done" && OPEN.includes(call.outcome.status));
