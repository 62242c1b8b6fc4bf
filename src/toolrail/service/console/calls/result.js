// What a call gave: its result, its files, and the repairs that its arguments needed.

import { h } from "../lib/dom.js";
import { inlineFile } from "../lib/files.js";
import { duration } from "../lib/format.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { labelled } from "../lib/widgets.js";

export const resultOf = (value, media = []) => h("div.stack.result", code(value), media.map(inlineFile));

export function repairList(repairs) {
  const items = repairs.map((repair) => h("li", repair));
  return items.length && labelled("Repairs", h("ul.repairs", items));
}

export function resultCard({ result, media, repairs, seconds }) {
  const header = h("header", h("div.row", h("h2", "Result"), badge("succeeded")), h("small.muted", duration(seconds)));
  return h("section.card", header, resultOf(result, media), repairList(repairs));
}
