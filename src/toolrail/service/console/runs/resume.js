// Resuming a run that failed, or that met a limit.

import { attempt, form } from "../lib/actions.js";
import { post, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { announceChange } from "../lib/poll.js";
import { session } from "../lib/session.js";

/** Each of these statuses has the name of the limit that an admin may raise. */
const LIMITS = { max_iterations: "New limit on turns", token_budget: "New limit on tokens" };

export const isResumable = (status) => status === "failed" || status in LIMITS;

/** Calls `onResumed`, unless the control has been taken off the page by then because the run has moved on. */
export function resumeControl(runId, status, onResumed) {
  const label = LIMITS[status];
  if (!isResumable(status) || (label && !session.me.admin)) return null;
  const limit = label && h("input", { inputmode: "numeric", placeholder: label, "aria-label": label });
  const [button, outlet] = [h("button", "Resume"), h("div")];

  async function resume() {
    if (limit && !/^\d+$/.test(limit.value.trim())) throw new Error("Give the new limit as a whole number.");
    await post(url`v1/runs/${runId}/resume`, limit ? { [status]: Number(limit.value) } : undefined);
    if (control.isConnected) {
      control.remove();
      onResumed();
    }
    announceChange();
  }
  const control = h(
    "div.stack.resume",
    form("form.row", () => attempt(button, outlet, resume), limit, button),
    outlet,
  );
  return control;
}
