// Showing values that came from tools, models and people.

import { h } from "./dom.js";
import { isObject, show } from "./json.js";

const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/i;
const MAX_COLOURED = 50_000;
const MAX_SHORT = 24;

/** A string as it is, and anything else as coloured JSON. */
export function code(value) {
  return h("pre.code", { tabindex: 0 }, typeof value === "string" && value ? value : coloured(value, 2));
}

/** A call's arguments, a row each. Those that are named in `unknown` are marked. */
export function argumentList(values, unknown = []) {
  if (!isObject(values)) return code(values);
  const rows = Object.entries(values).map(([name, value]) => [
    h("dt", nameOf(name)),
    h("dd", markedIf(unknown.includes(name), coloured(value, 2))),
  ]);
  return rows.length ? h("dl.arguments", rows) : h("p.muted", "No arguments");
}

/** Marks a value that came neither from the user nor from a trusted tool, and so may be an outsider's choice. */
export function markedIf(isUnknown, content) {
  return isUnknown ? [h("mark", content), " ", h("span.badge.warn", "not known")] : content;
}

/** A call's arguments on one line. Long values come last, so that an amount is not what gets cut off. */
export function argumentLine(values) {
  if (!isObject(values)) return h("code.gist", typeof values === "string" ? values : show(values));
  const isLong = ([, value]) => show(value).length > MAX_SHORT;
  const entries = Object.entries(values).sort((one, other) => isLong(one) - isLong(other));
  const pair = ([name, value], index) => [h("span.name", `${index ? ", " : ""}${nameOf(name)} `), coloured(value)];
  return h("code.gist", entries.map(pair));
}

/** A parameter's name, with the marks that hide text as escapes. */
export const nameOf = (name) => show(name).slice(1, -1);

/** A value as JSON, in pieces that the styles colour. */
export function coloured(value, indent) {
  const text = show(value, indent);
  if (text.length > MAX_COLOURED) return text;
  const kind = (token) => (token.endsWith(":") ? "name" : token.startsWith('"') ? "string" : "literal");
  return text.split(TOKEN).map((piece, index) => (index % 2 ? h(`span.${kind(piece)}`, piece) : piece));
}
