// JSON that keeps every digit, and shows every character: a person approves what they see.

const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}\x7f-\x9f]/gu;
const STRING_OR_BRACE = /("(?:[^"\\]|\\.)*")(\s*:)?|[{}]/g;

/** A number that JavaScript would write differently, such as 10.50 or 9007199254740993. */
class Numeral {
  constructor(source) {
    this.source = source;
  }
  valueOf() {
    return Number(this.source);
  }
  toString() {
    return this.source;
  }
  toJSON() {
    return JSON.rawJSON(this.source);
  }
}

/** Parses `text`. Each number is shown, and sent on, as it was written. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value) ? new Numeral(context.source) : value,
  );
}

/** Parses `text` if it is JSON with one meaning, and otherwise gives it back. */
export const parseOrKeep = (text) => (isJson(text) && !repeatedKey(text) ? parse(text) : text);

function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** Gives a key that one object in the JSON `text` has twice, in quotes. `JSON.parse` would silently keep the last. */
export function repeatedKey(text) {
  const openObjects = [];
  for (const [token, string, colon] of isJson(text) ? text.matchAll(STRING_OR_BRACE) : []) {
    if (token === "{") openObjects.push(new Set());
    else if (token === "}") openObjects.pop();
    else if (colon) {
      const key = JSON.parse(string);
      if (openObjects.at(-1).has(key)) return show(key);
      openObjects.at(-1).add(key);
    }
  }
  return null;
}

/** Spells the marks that hide or reorder text as escapes. */
export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(INVISIBLE, (mark) => mark.split("").map(escape).join(""));
}

export const show = (value, indent) => visible(JSON.stringify(value, null, indent));

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;
export const isNumber = (value) => typeof value === "number" || value instanceof Numeral;

/** One spelling for all the texts that say the same, whatever their spacing and the order of their keys. */
export function canonical(text) {
  const byKey = ([one], [other]) => (one < other ? -1 : 1);
  const sorted = (_, value) => (isObject(value) ? Object.fromEntries(Object.entries(value).sort(byKey)) : value);
  return JSON.stringify(parseOrKeep(text), sorted);
}
