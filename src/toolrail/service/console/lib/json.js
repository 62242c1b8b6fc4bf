// JSON that keeps every digit, and shows every character: a person approves what they see.

const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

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

/** Parses `text` if it is JSON, and otherwise gives it back. */
export function parseOrKeep(text) {
  try {
    return parse(text);
  } catch {
    return text;
  }
}

/** Spells the marks that hide or reorder text as escapes. */
export function visible(text) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(INVISIBLE, (mark) => mark.split("").map(escape).join(""));
}

export const show = (value, indent) => visible(JSON.stringify(value, null, indent));

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;
export const isNumber = (value) => typeof value === "number" || value instanceof Numeral;

/** Whether two texts say the same, whatever their spacing and the order of their keys. */
export function isSameJson(one, other) {
  const sorted = (_, value) =>
    isObject(value)
      ? Object.fromEntries(
          Object.keys(value)
            .sort()
            .map((key) => [key, value[key]]),
        )
      : value;
  return JSON.stringify(parseOrKeep(one), sorted) === JSON.stringify(parseOrKeep(other), sorted);
}
