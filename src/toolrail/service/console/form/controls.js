// Controls made from a JSON Schema. The service judges the values: nothing is rounded or mended here.
//
// A control is `{element, read}`. `read(problems)` gives a value, or undefined if nothing was entered. It adds to the
// list `problems` whatever could not be sent as it was typed. Each control starts with a given value, and reads it
// back unchanged: a value that does not fit its schema gets a JSON field.
//
// A `place` is `{root, depth, name}`: the whole schema, how deeply the control is nested, and its parameter's name.

import { button } from "../lib/actions.js";
import { h, newId } from "../lib/dom.js";
import { isNumber, isObject, parseOrKeep, repeatedKey, show } from "../lib/json.js";
import { choicesOf, describe, emptiesOf, holdsSecret, isSecret, resolve } from "./schema.js";

const MAX_DEPTH = 4; // A schema may refer to itself.

/**
 * A field for each parameter of `schema`, filled in with `values`. `read` gives the values to send, and throws if
 * something that was typed would be lost. `draft` gives them as they stand.
 */
export function fieldsOf(schema, values = {}) {
  const control = objectControl(resolve(schema, schema), values, { root: schema, depth: 0 });
  if (!control.element.children.length) control.element.append(h("p.muted", "No fields to fill in."));
  return { element: control.element, read: () => readWhole(control) ?? {}, draft: () => control.read([]) ?? {} };
}

/** One field for a value of `schema`. Unless that allows only text, what is typed is read as JSON where it can be. */
export function valueField(label, schema = {}) {
  const own = resolve(schema, schema);
  const control = own.type === "string" ? stringControl(own) : jsonControl(undefined, { name: label }, own);
  control.element.ariaLabel = label;
  control.element.placeholder = `${label} (${describe(own, true, schema) || "text or JSON"})`;
  return { element: control.element, read: () => readWhole(control) };
}

function readWhole(control) {
  const problems = [];
  const value = control.read(problems);
  if (problems.length) throw new Error(problems.join("\n"));
  return value;
}

function controlOf(schema, value, place) {
  const fits = (test) => value === undefined || test(value);
  const choices = choicesOf(schema);
  const mayNest = place.depth < MAX_DEPTH;
  if (choices) {
    if (fits(() => choices.some((choice) => show(choice) === show(value)))) return selectControl(choices, value);
  } else if (schema.type === "string") {
    if (fits(isTypable)) return stringControl(schema, value);
  } else if (schema.type === "integer" || schema.type === "number") {
    const input = h("input", { type: isSecret(schema) && "password" });
    if (fits(isNumber)) return textControl(input, value?.toString(), numberOrText);
  } else if (mayNest && schema.properties) {
    if (fits(isObject)) return objectControl(schema, value ?? {}, place);
  } else if (mayNest && schema.items && !schema.prefixItems) {
    if (fits(Array.isArray)) return listControl(resolve(schema.items, place.root), value ?? [], place);
  }
  return jsonControl(value, place, schema);
}

/** A text field would turn a carriage return into a line feed. */
const isTypable = (value) => typeof value === "string" && value !== "" && !value.includes("\r");

const numberOrText = (text) => (isNumber(parseOrKeep(text)) ? parseOrKeep(text) : text);

const passwordBox = () => h("input", { type: "password", autocomplete: "off" });

function textControl(element, text, decode) {
  element.value = text ?? "";
  return { element, read: (problems) => (element.value ? decode(element.value, problems) : undefined) };
}

function stringControl(schema, value) {
  return textControl(isSecret(schema) ? passwordBox() : h("textarea", { rows: 1 }), value, String);
}

function jsonControl(value, { name, root }, schema) {
  function decode(text, problems) {
    const key = repeatedKey(text);
    if (key) problems.push(`${name}: the key ${key} is given twice.`);
    return parseOrKeep(text);
  }
  const element = holdsSecret(schema, root) ? passwordBox() : h("textarea.mono", { rows: 1, spellcheck: "false" });
  element.placeholder = schema.anyOf ? "" : "JSON";
  return textControl(element, value === undefined ? "" : show(value), decode);
}

function selectControl(choices, value) {
  const word = (choice) => (typeof choice === "string" && choice ? choice : show(choice));
  const options = choices.map((choice) => h("option", { value: show(choice) }, word(choice)));
  const select = h("select", h("option", { value: "" }), options);
  return textControl(select, value === undefined ? "" : show(value), parseOrKeep);
}

function objectControl(schema, values, place) {
  const given = new Map(Object.entries(values));
  const known = new Map(Object.entries(schema.properties ?? {}));
  const fields = [...new Set([...known.keys(), ...given.keys()])].map((name) => {
    const own = resolve(known.get(name), place.root);
    const facts = known.has(name) ? describe(own, schema.required?.includes(name), place.root) : "not in the schema";
    return { name, ...field(facts, own, given.get(name), { ...place, name }) };
  });
  function read(problems) {
    const entries = fields.map(({ name, read }) => [name, read(problems)]);
    const entered = entries.filter(([, value]) => value !== undefined);
    return entered.length ? Object.fromEntries(entered) : undefined;
  }
  const rows = fields.map(({ element }) => element);
  return { element: h(place.depth ? "fieldset.stack.nested" : "div.stack", rows), read, blank: {} };
}

function listControl(schema, values, place) {
  const items = new Set();
  const more = button("Add item", addBlank, "small");
  const element = h("fieldset.stack.nested", more);

  function addBlank() {
    add().querySelector("input, textarea, select, button").focus();
    announce(element);
  }
  function add(value) {
    const item = withSwitches(schema, value, place, { isItem: true });
    const row = h("div.item", item.element, item.switches, button("Remove", remove, "small"));
    function remove() {
      items.delete(item);
      row.remove();
      more.focus();
      announce(element);
    }
    item.element.ariaLabel = "Item";
    items.add(item);
    return element.insertBefore(row, more);
  }
  function read(problems) {
    const all = [...items].map((item) => item.read(problems));
    if (all.includes(undefined)) problems.push(`${place.name}: an item is blank. Fill it in, or remove it.`);
    const entered = all.filter((value) => value !== undefined);
    return entered.length ? entered : undefined;
  }
  for (const value of values) add(value);
  return { element, read, blank: [] };
}

/**
 * A control, with a switch for each value that cannot be typed: `""`, `[]`, `{}` and null. An item of a list is never
 * left out, so one with fields or items of its own is `{}` or `[]` while those are blank, and needs no switch for that.
 */
function withSwitches(schema, value, place, { isItem = false } = {}) {
  const given = value === undefined ? undefined : show(value);
  const untypable = emptiesOf(schema).map((empty) => show(empty));
  const control = controlOf(schema, untypable.includes(given) ? undefined : value, {
    ...place,
    depth: place.depth + 1,
  });
  const blank = isItem ? control.blank : undefined;
  const empties = untypable.filter((empty) => empty !== JSON.stringify(blank));
  let chosen = empties.find((empty) => empty === given);
  const switches = empties.map((empty) =>
    h("button.small.switch", { type: "button", title: `Send ${empty}`, onclick: () => flip(empty) }, empty),
  );

  function flip(empty) {
    chosen = chosen === empty ? undefined : empty;
    mark();
    announce(control.element);
  }
  function mark() {
    control.element.disabled = Boolean(chosen);
    for (const each of switches) each.ariaPressed = each.textContent === chosen;
  }
  function read(problems) {
    if (chosen) return JSON.parse(chosen);
    const entered = control.read(problems);
    return entered === undefined ? blank : entered;
  }
  mark();
  return { element: control.element, switches: h("div.row.switches", switches), read };
}

/** A control with its name, a few `facts` and its description. */
function field(facts, schema, value, place) {
  const { element, switches, read } = withSwitches(schema, value, place);
  element.id = newId();
  const label = h("label", { for: element.id, id: newId() }, place.name);
  const about = h("small.muted", { id: newId() }, schema.description);
  element.setAttribute("aria-labelledby", label.id);
  element.setAttribute("aria-describedby", about.id);
  const top = h("div.row", label, h("small.muted", facts));
  return { element: h("div.field.parameter", top, element, about, switches), read };
}

/** Tells the form of a change that was made with a button. */
const announce = (element) => element.parentNode.dispatchEvent(new Event("input", { bubbles: true }));
