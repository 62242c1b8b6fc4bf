// One call: its card, and every event of it in the audit. Notices link here.

import { auditTrail } from "../audit/trail.js";
import { get, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { backLink, heading } from "../lib/widgets.js";
import { CallCard } from "./card.js";

export async function callView({ name, id, signal }) {
  const call = await get(url`v1/calls/${id}`, signal);
  const trail = auditTrail(call.call_key, signal);
  const card = new CallCard(signal, ({ updated }) => trail.refresh(updated));
  card.showCall(call);
  card.follow();
  return h(
    "div.page.call-page",
    backLink(name === "inbox" ? "Inbox" : "Calls", `#/${name}`),
    heading("Call", h("code.key", call.call_key)),
    card.element,
    trail.element,
  );
}
