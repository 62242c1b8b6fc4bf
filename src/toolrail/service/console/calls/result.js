// What a call gave: its result, its files, and the repairs that its arguments needed.

import { h } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { labelled } from "../lib/widgets.js";

export const resultOf = (value, media = []) => h("div.stack.result", code(value), media.map(attachment));

export function repairList(repairs) {
  const items = repairs.map((repair) => h("li", repair));
  return items.length && labelled("Repairs", h("ul.repairs", items));
}

export function resultCard({ result, media, repairs, seconds }) {
  const header = h("header", h("div.row", h("h2", "Result"), badge("succeeded")), h("small.muted", duration(seconds)));
  return h("section.card", header, resultOf(result, media), repairList(repairs));
}

/** An image cannot run scripts, even if it is SVG. Anything else is only ever saved. */
function attachment({ media_type, data, name }) {
  if (/^image\/[\w.+-]+$/.test(media_type)) {
    return h("img", { src: `data:${media_type};base64,${data}`, alt: name ?? "An image from the tool" });
  }
  return h("a", { href: `data:application/octet-stream;base64,${data}`, download: name ?? "file" }, name ?? media_type);
}
