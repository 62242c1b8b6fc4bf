// Reading a JSON Schema, as far as a form needs to.

import { isNumber, isObject, parseOrKeep, show } from "../lib/json.js";

const BOUNDS = {
  minimum: "≥",
  exclusiveMinimum: ">",
  maximum: "≤",
  exclusiveMaximum: "<",
  multipleOf: "in steps of",
  minLength: "length ≥",
  maxLength: "length ≤",
  minItems: "items ≥",
  maxItems: "items ≤",
};

/** Follows a reference, and turns "this or null" into this, with `nullable`. */
export function resolve(given, root) {
  let schema = isObject(given) ? given : {};
  if (schema.$ref) schema = { ...targetOf(schema.$ref, root), ...schema, $ref: undefined };
  const options = schema.anyOf ?? (Array.isArray(schema.type) ? schema.type.map((type) => ({ type })) : []);
  const real = options.filter((option) => option.type !== "null");
  const nullable = real.length < options.length;
  if (real.length !== 1) return { ...schema, nullable };
  const only = resolve(real[0], root);
  return { ...only, ...schema, type: only.type, anyOf: only.anyOf, nullable };
}

function targetOf(reference, root) {
  const [, ...path] = reference.split("/");
  return path.reduce((node, name) => node?.[name], root);
}

/** The values that a field may have, if they can be listed. */
export const choicesOf = (schema) =>
  schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);

/** The values that cannot be typed, because a blank field is left out. */
export function emptiesOf(schema) {
  const empty = choicesOf(schema) ? undefined : { string: "", array: [], object: {} }[schema.type];
  return [empty, schema.nullable ? null : undefined].filter((value) => value !== undefined);
}

/** Its type, bounds and default, in a few words. Of a union, it gives those of every option. */
export function describe(schema, isRequired, root) {
  const given = schema.anyOf ?? schema.oneOf;
  const options = given ? given.map((option) => resolve(option, root)) : [schema];
  const types = options.flatMap((option) => option.format ?? option.type ?? []).filter((type) => type !== "null");
  // A decimal may be sent as a number or as text, but it is one type.
  const names = types.includes("decimal") ? types.filter((type) => type !== "number") : types;
  const bounds = [schema, ...options].flatMap(boundsOf);
  const need = "default" in schema ? `default ${show(schema.default)}` : !isRequired && "optional";
  return [[...new Set(names)].join(" or "), ...new Set(bounds), need].filter(Boolean).join(" · ");
}

function boundsOf(schema) {
  const keywords = Object.keys(BOUNDS).filter((keyword) => keyword in schema);
  return keywords.map((keyword) => `${BOUNDS[keyword]} ${schema[keyword]}`.replace(/\.0$/, ""));
}

export const isSecret = (schema) => schema.writeOnly === true || schema.format === "password";

/** Whether a value of this schema can have a secret, at any depth. */
export function holdsSecret(node, root, followed = new Set()) {
  if (!node || typeof node !== "object" || followed.has(node)) return false;
  followed.add(node);
  const target = typeof node.$ref === "string" && targetOf(node.$ref, root);
  return isSecret(node) || [target, ...Object.values(node)].some((inner) => holdsSecret(inner, root, followed));
}

/** The arguments in `text` that may be stored. If the tool takes a secret, only what is known to hold none is kept. */
export function withoutSecrets(text, schema) {
  if (!holdsSecret(schema, schema)) return text;
  const values = parseOrKeep(text);
  const isOpen = ([name]) => Object.hasOwn(schema.properties, name) && !holdsSecret(schema.properties[name], schema);
  return show(Object.fromEntries(isObject(values) ? Object.entries(values).filter(isOpen) : []), 2);
}

/** A schema for values like this one, where the tool's own is not known. */
export function schemaLike(value) {
  if (isNumber(value)) return { type: "number" };
  return ["string", "boolean"].includes(typeof value) ? { type: typeof value } : {};
}
