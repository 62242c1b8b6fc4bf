// One plan, also after it has left the inbox.

import { h } from "../lib/dom.js";
import { backLink } from "../lib/widgets.js";
import { PlanCard } from "./card.js";

export function planView({ id, signal }) {
  const card = new PlanCard(id, signal);
  card.follow();
  return h("div.page", backLink("Inbox", "#/inbox"), h("h1", "Plan"), card.element);
}
