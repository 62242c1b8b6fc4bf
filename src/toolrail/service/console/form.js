// A form made from a JSON Schema. The service judges the values: nothing is rounded or mended here.
//
// A control is `{element, read}`. `read` gives JSON text, or undefined if nothing was entered.

import { h, newId } from "./dom.js";
import { isObject, show } from "./json.js";

const MAX_DEPTH = 4; // A schema may refer to itself.
const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
const BOUNDS = { minimum: "≥", exclusiveMinimum: ">", maximum: "≤", exclusiveMaximum: "<" };

export function formOf(schema) {
  const { element, read } = objectControl(resolve(schema, schema), schema, 0);
  if (!element.children.length) element.append(h("p.muted", "No fields to fill in."));
  return { element, read: () => read() ?? "{}" };
}

/** Follows a reference, and turns "this or null" into this. */
function resolve(given, root) {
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
  if (real.length !== 1) return schema;
  const only = resolve(real[0], root);
  return { ...only, ...schema, type: only.type, anyOf: only.anyOf, nullable: options.length > 1 };
}

function controlOf(schema, root, depth) {
  const values = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  if (values) return selectControl(values);
  if (schema.type === "string") return textControl(h("textarea", { rows: 1 }), JSON.stringify);
  if (schema.type === "integer" || schema.type === "number") {
    return textControl(h("input"), (text) => (NUMBER.test(text.trim()) ? text.trim() : JSON.stringify(text)));
  }
  if (depth < MAX_DEPTH && schema.properties) return objectControl(schema, root, depth);
  if (depth < MAX_DEPTH && schema.items && !schema.prefixItems) return listControl(schema, root, depth);
  return textControl(h("textarea.mono", { rows: 1, placeholder: "JSON", spellcheck: "false" }), asJson);
}

/** What is not one JSON value goes as a string, so it cannot spill into the fields beside it. */
function asJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch {
    return JSON.stringify(text);
  }
}

const textControl = (element, encode) => ({ element, read: () => (element.value ? encode(element.value) : undefined) });

function selectControl(values) {
  const option = (value) => h("option", { value: show(value) }, typeof value === "string" ? value : show(value));
  return textControl(h("select", h("option", { value: "" }), values.map(option)), String);
}

function objectControl(schema, root, depth) {
  const fields = Object.entries(schema.properties ?? {}).map(([name, given]) =>
    field(name, resolve(given, root), schema.required?.includes(name), root, depth + 1),
  );
  function read() {
    if (depth && fields.every((field) => field.read() === undefined)) return undefined;
    const pairs = fields.map((field) => [JSON.stringify(field.name), field.read() ?? field.blank]);
    return `{${pairs
      .filter(([, value]) => value)
      .map((pair) => pair.join(": "))
      .join(", ")}}`;
  }
  return {
    element: h(
      depth ? "fieldset.stack.nested" : "div.stack",
      fields.map((field) => field.element),
    ),
    read,
  };
}

function listControl(schema, root, depth) {
  const itemSchema = resolve(schema.items, root);
  const items = new Set();
  const button = h("button", { type: "button", onclick: add }, "Add item");

  function add() {
    const item = controlOf(itemSchema, root, depth + 1);
    const row = h("div.item", item.element, h("button", { type: "button", onclick: remove }, "Remove"));
    function remove() {
      items.delete(item);
      row.remove();
      button.focus();
    }
    item.element.ariaLabel = "Item";
    items.add(item);
    button.before(row);
    row.querySelector("input, textarea, select, button").focus();
  }

  const values = () => [...items].map((item) => item.read() ?? blankOf(itemSchema) ?? "null");
  return {
    element: h("fieldset.stack.nested", button),
    read: () => (items.size ? `[${values().join(", ")}]` : undefined),
  };
}

/** What an empty control stands for, where a value must be given. */
const blankOf = (schema) => (schema.nullable ? "null" : { string: '""', array: "[]", object: "{}" }[schema.type]);

function field(name, schema, isRequired, root, depth) {
  const { element, read } = controlOf(schema, root, depth);
  const [label, hint] = [h("label", { for: (element.id = newId()), id: newId() }, name), newId()];
  const bounds = Object.entries(BOUNDS).map(
    ([keyword, sign]) => keyword in schema && `${sign} ${show(schema[keyword])}`,
  );
  const need = "default" in schema ? `default ${show(schema.default)}` : !isRequired && "optional";
  const facts = [schema.format ?? schema.type, ...bounds, need].filter(Boolean).join(" · ");
  element.setAttribute("aria-labelledby", label.id);
  element.setAttribute("aria-describedby", hint);
  const about = schema.description && h("small.muted", { id: hint }, schema.description);
  const blank = isRequired ? blankOf(schema) : undefined;
  return { name, read, blank, element: h("div.field", h("div.row", label, h("small.muted", facts)), element, about) };
}
