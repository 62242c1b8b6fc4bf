// Controls that act, and act once: the second click of a double click, and a key that is held, do nothing.

import { fill, h } from "./dom.js";
import { failure } from "./widgets.js";

// By then the page may have changed, and another button may be under the pointer or have the focus.
addEventListener("click", ignoreIf(isSecondClick), { capture: true });
addEventListener("keydown", ignoreIf(isHeldEnter), { capture: true });

/** Small buttons only change what is shown, and may be clicked as fast as anybody likes. */
function isSecondClick({ detail, target }) {
  return detail > 1 && target.closest("button:not(.small)");
}

function isHeldEnter({ repeat, key, shiftKey, target }) {
  return repeat && key === "Enter" && !shiftKey && !target.matches(".lines");
}

function ignoreIf(test) {
  return (event) => {
    if (!test(event)) return;
    event.preventDefault();
    event.stopPropagation();
  };
}

export const button = (label, onclick, kind = "plain") => h(`button.${kind}`, { type: "button", onclick }, label);

/** A form that Enter submits from any one-line field. Shift + Enter breaks a line; in `.lines`, Ctrl + Enter submits. */
export function form(selector, onSubmit, ...content) {
  function onsubmit(event) {
    event.preventDefault();
    onSubmit();
  }
  function onkeydown(event) {
    const isOneLine = event.target.matches("input, textarea:not(.lines)");
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (isOneLine || event.ctrlKey || event.metaKey) onsubmit(event);
  }
  return h(selector, { onsubmit, onkeydown }, content);
}

/** Does `work` with `control` switched off, and shows in `outlet` why it failed. */
export async function attempt(control, outlet, work) {
  if (control.disabled) return;
  const focused = document.activeElement;
  control.disabled = true;
  fill(outlet);
  try {
    await work();
  } catch (error) {
    fill(outlet, failure(error));
  } finally {
    control.disabled = false;
    if (document.activeElement === document.body) focused.focus({ preventScroll: true });
  }
}

/** Asks before something that is hard to take back. Enter and Escape both mean no. */
export function confirmed(question, verb, ...content) {
  return showDialog(question, content, { Back: false, [verb]: true });
}

/** Shows a dialog with a button for each of `answers`, and gives that answer. Closing it gives the first. */
export function showDialog(title, content, answers) {
  const [first, ...others] = Object.keys(answers);
  const buttons = [
    h("button", { autofocus: true, onclick: () => dialog.close() }, first),
    others.map((label) => button(label, () => dialog.close(label), "primary")),
  ];
  const dialog = h("dialog.card", { "aria-label": title }, h("h2", title), content, h("div.actions", buttons));
  document.body.appendChild(dialog).showModal();
  addEventListener("hashchange", () => dialog.close(), { once: true });
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(answers[dialog.returnValue || first]);
    };
  });
}
