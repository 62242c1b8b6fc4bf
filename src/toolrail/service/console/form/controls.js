// Controls made from a JSON Schema. The service judges the values: nothing is rounded or mended here.
//
// A control is `{element, read}`. `read` gives a value, or undefined if nothing was entered. Each starts with a given
// value, and reads it back unchanged: one that does not fit its schema gets a JSON field.

import { h, newId } from "../lib/dom.js";
import { isNumber, isObject, parseOrKeep, show } from "../lib/json.js";
import { choicesOf, describe, emptiesOf, resolve } from "./schema.js";

const MAX_DEPTH = 4; // A schema may refer to itself.

/** A field for each parameter of `schema`, filled in with `values`. */
export function fieldsOf(schema, values = {}) {
  const { element, read } = objectControl(resolve(schema, schema), values, { root: schema, depth: 0 });
  if (!element.children.length) element.append(h("p.muted", "No fields to fill in."));
  return { element, read: () => read() ?? {} };
}

function controlOf(schema, value, place) {
  const fits = (test) => value === undefined || test(value);
  const [choices, mayNest] = [choicesOf(schema), place.depth < MAX_DEPTH];
  if (choices) {
    if (fits(() => choices.some((choice) => show(choice) === show(value)))) return selectControl(choices, value);
  } else if (schema.type === "string") {
    if (fits(isTypable)) return textControl(h("textarea", { rows: 1 }), value, String);
  } else if (schema.type === "integer" || schema.type === "number") {
    if (fits(isNumber)) return textControl(h("input"), value?.toString(), numberOrText);
  } else if (mayNest && schema.properties) {
    if (fits(isObject)) return objectControl(schema, value ?? {}, place);
  } else if (mayNest && schema.items && !schema.prefixItems) {
    if (fits(Array.isArray)) return listControl(resolve(schema.items, place.root), value ?? [], place);
  }
  const field = h("textarea.mono", { rows: 1, placeholder: "JSON", spellcheck: "false" });
  return textControl(field, value === undefined ? "" : show(value), parseOrKeep);
}

/** A text field would turn a carriage return into a line feed. */
const isTypable = (value) => typeof value === "string" && value !== "" && !value.includes("\r");

const numberOrText = (text) => (isNumber(parseOrKeep(text)) ? parseOrKeep(text) : text);

function textControl(element, text, decode) {
  element.value = text ?? "";
  return { element, read: () => (element.value ? decode(element.value) : undefined) };
}

function selectControl(choices, value) {
  const option = (choice) =>
    h("option", { value: show(choice) }, typeof choice === "string" && choice ? choice : show(choice));
  return textControl(
    h("select", h("option", { value: "" }), choices.map(option)),
    value === undefined ? "" : show(value),
    parseOrKeep,
  );
}

function objectControl(schema, values, place) {
  const [given, known] = [values, schema.properties ?? {}].map((object) => new Map(Object.entries(object)));
  const fields = [...new Set([...known.keys(), ...given.keys()])].map((name) => {
    const own = resolve(known.get(name), place.root);
    const facts = known.has(name) ? describe(own, schema.required?.includes(name)) : "not in the schema";
    return [name, field(name, facts, own, given.get(name), place)];
  });
  function read() {
    const entered = fields.map(([name, { read }]) => [name, read()]).filter(([, value]) => value !== undefined);
    return entered.length ? Object.fromEntries(entered) : undefined;
  }
  return {
    element: h(
      place.depth ? "fieldset.stack.nested" : "div.stack",
      fields.map(([, { element }]) => element),
    ),
    read,
  };
}

function listControl(schema, values, place) {
  const items = new Set();
  const onclick = () => add().querySelector("input, textarea, select, button").focus();
  const more = h("button.small", { type: "button", onclick }, "Add item");
  const element = h("fieldset.stack.nested", more);

  function add(value) {
    const item = slot(schema, value, place);
    const remove = h("button.small", { type: "button" }, "Remove");
    const row = h("div.item", item.element, item.switches, remove);
    remove.onclick = () => {
      items.delete(item);
      row.remove();
      more.focus();
      announce(element);
    };
    item.element.ariaLabel = "Item";
    items.add(item);
    return element.insertBefore(row, more);
  }
  function read() {
    const entered = [...items].map((item) => item.read()).filter((value) => value !== undefined);
    return entered.length ? entered : undefined;
  }
  for (const value of values) add(value);
  return { element, read };
}

/** A control, with a switch for each value that cannot be typed: `""`, `[]`, `{}` and null. */
function slot(schema, value, place) {
  const empties = emptiesOf(schema).map((empty) => show(empty));
  let chosen = value === undefined ? undefined : empties.find((empty) => empty === show(value));
  const { element, read } = controlOf(schema, chosen ? undefined : value, { ...place, depth: place.depth + 1 });
  const switches = empties.map((empty) =>
    h("button.small.switch", { type: "button", title: `Send ${empty}`, onclick: () => flip(empty) }, empty),
  );

  function flip(empty) {
    chosen = chosen === empty ? undefined : empty;
    mark();
    announce(element);
  }
  function mark() {
    element.disabled = Boolean(chosen);
    for (const each of switches) each.ariaPressed = each.textContent === chosen;
  }
  mark();
  return { element, switches: h("div.row.switches", switches), read: () => (chosen ? JSON.parse(chosen) : read()) };
}

function field(name, facts, schema, value, place) {
  const { element, switches, read } = slot(schema, value, place);
  const [label, hint] = [h("label", { for: (element.id = newId()), id: newId() }, name), newId()];
  element.setAttribute("aria-labelledby", label.id);
  element.setAttribute("aria-describedby", hint);
  const about = schema.description && h("small.muted", { id: hint }, schema.description);
  return {
    read,
    element: h("div.field.parameter", h("div.row", label, h("small.muted", facts)), element, about, switches),
  };
}

/** Tells the form of a change that was made with a button. */
const announce = (element) => element.parentNode.dispatchEvent(new Event("input", { bubbles: true }));
