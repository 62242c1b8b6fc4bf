// A tool's arguments, as a form or as JSON. What is entered, secrets aside, survives another view and a reload.

import { fill, h } from "../lib/dom.js";
import { isObject, parseOrKeep, show } from "../lib/json.js";
import { session } from "../lib/session.js";
import { choice, warning } from "../lib/widgets.js";
import { fieldsOf } from "./controls.js";
import { withoutSecrets } from "./schema.js";

const NOT_FOR_THE_FORM =
  "The form can only show a JSON object that has each key once. Correct the text, or run it as it is.";

// A mode gives `{element, read, draft}`, as `fieldsOf` does, but with the arguments as text.
const MODES = { Form: formMode, JSON: jsonMode };

/** Gives the editor, the switch between its modes, and `read()` for the arguments as text. */
export function argumentEditor({ name, parameters }) {
  const slot = `draft ${name}`;
  const place = h("div");
  const note = h("div");
  let mode, editor;

  function open(wanted, text) {
    editor = MODES[wanted](text, parameters);
    mode = wanted;
    fill(place, editor.element);
  }

  function switchTo(wanted, event) {
    fill(note);
    try {
      open(wanted, editor.read());
    } catch (error) {
      event.preventDefault();
      fill(note, warning(error.message));
    }
    save();
  }

  function save() {
    session.remember(slot, { mode, text: withoutSecrets(editor.draft(), parameters) });
  }

  const draft = session.recall(slot) ?? { mode: "Form", text: "{}" };
  open(draft.mode, draft.text);
  return {
    element: h("div.stack", { oninput: save }, place, note),
    modes: choice("Input", Object.keys(MODES), switchTo, mode),
    read: () => editor.read(),
  };
}

function formMode(text, parameters) {
  const values = parseOrKeep(text.trim() || "{}");
  if (!isObject(values)) throw new Error(NOT_FOR_THE_FORM);
  const { element, read, draft } = fieldsOf(parameters, values);
  return { element, read: () => show(read(), 2), draft: () => show(draft(), 2) };
}

function jsonMode(text) {
  const element = h("textarea.mono.lines", { "aria-label": "Arguments as JSON", rows: 5, spellcheck: "false" }, text);
  const read = () => element.value;
  return { element, read, draft: read };
}
