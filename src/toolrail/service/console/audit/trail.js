// The events of one call, oldest first.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { show } from "../lib/json.js";
import { argumentLine } from "../lib/values.js";
import { failure } from "../lib/widgets.js";
import { eventBadge, remark } from "./events.js";

/** `refresh` reads the events again, if the call has been updated since the last time. */
export function auditTrail(key, signal) {
  const element = h("div");
  let shown;

  async function refresh(updated) {
    const asked = Number(updated);
    if (asked === shown) return;
    shown = asked;
    const draw = await get(url`v1/audit?key=${key}&limit=1000`, signal).then(trail, failure);
    if (asked === shown) fill(element, draw);
  }
  return { element, refresh };
}

function trail({ events }) {
  const isNew = (event, index) => !index || show(event.arguments) !== show(events[index - 1].arguments);
  const line = (event, index) =>
    h(
      "li",
      h("small.muted", moment(event.at, { seconds: true, dated: true })),
      h(
        "div",
        h("div.row", eventBadge(event), h("strong", event.by), h("span", remark(event))),
        isNew(event, index) && argumentLine(event.arguments),
      ),
    );
  return events.length && h("section.card", h("h2", "Audit"), h("ol.trail", events.map(line)));
}
