// Cancelling a run, and resuming one that failed or met a limit.

import { attempt, button, form } from "../lib/actions.js";
import { post, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { announceChange } from "../lib/poll.js";
import { session } from "../lib/session.js";

/** Each of these statuses has the name of the limit that an admin may raise. */
const LIMITS = {
  max_iterations: "New limit on turns",
  token_budget: "New limit on tokens",
  cost_budget: "New limit in dollars",
};

export const isResumable = (status) => status === "failed" || status in LIMITS;

/** A button, hidden at first, that cancels the `LiveRun` which `currentRun` gives. Failures show in `outlet`. */
export function cancelButton(outlet, currentRun) {
  async function cancel() {
    control.textContent = "Cancelling…";
    await attempt(control, outlet, () => currentRun().cancel());
    control.textContent = "Cancel run";
  }
  const control = button("Cancel run", cancel);
  control.hidden = true;
  return control;
}

/** The control that resumes a run with this status, if this person can. */
export function resumeControl(runId, status) {
  const label = LIMITS[status];
  if (!isResumable(status) || (label && !session.me.admin)) return null;
  const limit = label && h("input", { inputmode: "decimal", placeholder: label, "aria-label": label });
  const submit = h("button", "Resume");
  const outlet = h("div");

  async function resume() {
    const [pattern, kind] = status === "cost_budget" ? [/^\d+(\.\d+)?$/, "like 2.50"] : [/^\d+$/, "as a whole number"];
    if (limit && !pattern.test(limit.value.trim())) throw new Error(`Give the new limit ${kind}.`);
    await post(url`v1/runs/${runId}/resume`, limit ? { [status]: Number(limit.value) } : undefined);
    control.remove();
    announceChange();
  }
  const onSubmit = () => attempt(submit, outlet, resume);
  const control = h("div.stack.resume", form("form.row", onSubmit, limit, submit), outlet);
  return control;
}
