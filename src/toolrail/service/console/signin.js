// Asking for a key.

import { get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { attempt, failure } from "./widgets.js";

/** Who the key belongs to. Unless the service takes the tab's key, or needs none, it asks in `main`. */
export async function signIn(main) {
  const outlet = h("div");
  try {
    return await get("v1/me");
  } catch (error) {
    if (session.key || error.status !== 401) fill(outlet, failure(explained(error)));
  }
  const input = h("input", { type: "password", required: true, pattern: "\\s*[!-~]+\\s*", autocomplete: "off" });
  const button = h("button.primary", "Sign in");
  const form = h(
    "form.card.signin",
    h("img", { src: "console/logo.svg", alt: "", width: 44, height: 44 }),
    h("h1", "Sign in to toolrail"),
    h("p.muted", "Follow the link that ", h("code", "toolrail serve"), " printed, or give a key."),
    h("label.field", "API key", input),
    button,
    outlet,
  );
  fill(main, form);
  input.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      session.key = input.value.trim();
      attempt(button, outlet, () => get("v1/me").then(resolve, (error) => Promise.reject(explained(error))));
    };
  });
}

const explained = (error) => (error.status === 401 ? new Error("The service does not know this key.") : error);
