// One run: its steps with their times, who decided what, and the controls to cancel or undo it.

import { attempt, button } from "../lib/actions.js";
import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { backLink, heading } from "../lib/widgets.js";
import { LiveRun } from "./live.js";
import { Undo } from "./undo.js";

export async function runView({ id, signal }) {
  const page = await get(url`v1/runs/${id}`, signal);
  const [status, outlet] = [h("span.status"), h("div")];
  const cancel = button("Cancel run", () => attempt(cancel, outlet, () => run.cancel()));
  const undo = new Undo(id, signal);
  const run = new LiveRun(signal, () => {
    fill(status, badge(run.status));
    cancel.hidden = !run.isUnderWay;
    if (!run.isUnderWay && run.calls.some((call) => call.can_undo)) undo.follow();
  });
  run.open(page);
  const about = h(
    "span.row",
    status,
    h("code", id),
    page.caller && h("span", `for ${session.callerOf(page)}`),
    moment(page.created, { dated: true }),
    h("a", { href: url`#/audit?run_id=${id}` }, "Audit"),
  );
  return h(
    "div.page",
    backLink("Runs", "#/runs"),
    heading("Run", about, h("div.actions", cancel, undo.button)),
    outlet,
    undo.element,
    run.element,
  );
}
