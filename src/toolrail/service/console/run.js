// One run: its timeline of calls, and who decided what.

import { get, url } from "./api.js";
import { fill, h } from "./dom.js";
import { Transcript } from "./transcript.js";
import { attempt, badge, heading, moment } from "./widgets.js";

export async function runView(id, signal) {
  const read = () => get(url`v1/runs/${id}`, signal);
  const run = await read();
  const [status, outlet, decided] = [h("span"), h("div"), h("div")];
  const cancel = h("button", { onclick: () => attempt(cancel, outlet, () => transcript.cancel()) }, "Cancel run");
  let isLive = false;
  const transcript = new Transcript(signal, (event) => {
    fill(status, badge(transcript.status));
    cancel.hidden = transcript.isOver;
    if (isLive && event.status) read().then(showDecisions, () => {}); // The timeline reports an outage.
  });

  function showDecisions({ calls }) {
    const rows = calls.filter((call) => call.decided_by).map(decisionRow);
    fill(decided, rows.length && h("section.card", h("header", h("h2", "Decisions")), rows));
  }

  for (const event of run.events) transcript.add(event);
  showDecisions(run);
  isLive = true;
  transcript.follow();
  const facts = h(
    "span.row",
    status,
    h("code", run.run_id),
    run.caller && h("span", `for ${run.caller}`),
    moment(run.created),
  );
  return h(
    "div.page",
    h("a.back", { href: "#/runs" }, "← Runs"),
    heading("Run", facts, cancel),
    outlet,
    transcript.element,
    decided,
  );
}

function decisionRow({ name, state, decided_by, reason }) {
  return h(
    "p.row",
    h("code", name),
    badge(state),
    h("span.muted", `decided by ${decided_by}`),
    reason && h("q", reason),
  );
}
