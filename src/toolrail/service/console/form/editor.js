// A tool's arguments, as a form or as JSON. What is entered survives a switch, another view and a reload.

import { fill, h } from "../lib/dom.js";
import { isObject, parseOrKeep, show } from "../lib/json.js";
import { session } from "../lib/session.js";
import { choice, warning } from "../lib/widgets.js";
import { fieldsOf } from "./controls.js";

/** Gives the editor, the switch between its modes, and `read()` for the arguments as text. */
export function argumentEditor({ name, parameters }) {
  const slot = `draft ${name}`;
  const [place, note] = [h("div"), h("div")];
  const element = h("div.stack", { oninput: save }, place, note);
  let mode, read;

  function open(wanted, text) {
    mode = wanted;
    if (mode === "Form") {
      const fields = fieldsOf(parameters, parseOrKeep(text.trim() || "{}"));
      read = () => show(fields.read(), 2);
      fill(place, fields.element);
    } else {
      const field = h("textarea.mono.lines", { "aria-label": "Arguments as JSON", rows: 5, spellcheck: "false" }, text);
      read = () => field.value;
      fill(place, field);
    }
  }

  function switchTo(wanted, event) {
    const isStuck = wanted === "Form" && !isObject(parseOrKeep(read().trim() || "{}"));
    fill(note, isStuck && warning("The form can only show a JSON object. Correct the text, or run it as it is."));
    if (isStuck) return event.preventDefault();
    open(wanted, read());
    save();
  }

  function save() {
    session.remember(slot, { mode, text: read() });
  }

  const draft = session.recall(slot) ?? { mode: "Form", text: "{}" };
  open(draft.mode, draft.text);
  return { element, modes: choice("Input", ["Form", "JSON"], switchTo, mode), read: () => read() };
}
