// Reading a JSON Schema, as far as a form needs to.

import { isNumber, isObject, show } from "../lib/json.js";

const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

/** Follows a reference, and turns "this or null" into this, with `nullable`. */
export function resolve(given, root) {
  let schema = isObject(given) ? given : {};
  if (schema.$ref) {
    const target = schema.$ref
      .split("/")
      .slice(1)
      .reduce((node, name) => node?.[name], root);
    schema = { ...target, ...schema, $ref: undefined };
  }
  const options = schema.anyOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ type })) : []);
  const real = options.filter((option) => option.type !== "null");
  const nullable = real.length < options.length;
  if (real.length !== 1) return { ...schema, nullable };
  const only = resolve(real[0], root);
  return { ...only, ...schema, type: only.type, anyOf: only.anyOf, nullable };
}

/** The values that a field may have, if they can be listed. */
export const choicesOf = (schema) =>
  schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);

/** The values that cannot be typed, because a blank field is left out. */
export function emptiesOf(schema) {
  const empty = choicesOf(schema) ? undefined : { string: "", array: [], object: {} }[schema.type];
  return [empty, schema.nullable ? null : undefined].filter((value) => value !== undefined);
}

/** Its type, bounds and default, in a few words. */
export function describe(schema, isRequired) {
  const bounds = Object.entries(BOUNDS).map(
    ([keyword, sign]) => keyword in schema && `${sign} ${show(schema[keyword])}`,
  );
  const need = "default" in schema ? `default ${show(schema.default)}` : !isRequired && "optional";
  return [schema.format ?? schema.type, ...bounds, need].filter(Boolean).join(" · ");
}

/** A schema for values like this one, where the tool's own is not known. */
export function schemaLike(value) {
  if (isNumber(value)) return { type: "number" };
  return ["string", "boolean"].includes(typeof value) ? { type: typeof value } : {};
}
