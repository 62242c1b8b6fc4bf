// JSON that keeps every digit, and shows every character: a person approves what they see.

const INVISIBLE = /[\p{Cf}\p{Zl}\p{Zp}\x7f-\x9f]/gu;

/** Parses `text`. A number that JavaScript would round stays as it was written. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isRounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** Marks that hide or reorder text are spelt as escapes. */
export function show(value, indent) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, indent).replace(INVISIBLE, (mark) => mark.split("").map(escape).join(""));
}

export const isObject = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;
