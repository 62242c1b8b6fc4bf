// Finding out who is there: from the site's own login, or else by asking for a key.

import { attempt, form } from "./lib/actions.js";
import { get } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { failure } from "./lib/widgets.js";

/** Gives the answer of /v1/me. Unless a cookie, a proxy or the tab's key names the caller, it asks in `main`. */
export async function signIn(main) {
  const outlet = h("div");
  try {
    return await whoIsThere();
  } catch (error) {
    if (error.status !== 401) fill(outlet, failure(error));
  }
  const input = h("input", { type: "password", autocomplete: "off" });
  const button = h("button.primary", "Sign in");
  return new Promise((resolve) => {
    async function tryKey() {
      if (!/^[!-~]+$/.test(input.value.trim()))
        throw new Error("A key is one word of ASCII letters, digits and signs.");
      session.key = input.value.trim();
      resolve(await whoIsThere());
    }
    const content = [
      h("img", { src: "console/logo.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to toolrail"),
      h(
        "p.muted",
        "Follow the link that ",
        h("code", "toolrail serve"),
        " printed, or give a key. If this site has a login of its own, sign in there and reload.",
      ),
      h("label.field", "API key", input),
    ];
    fill(
      main,
      form("form.card.signin", () => attempt(button, outlet, tryKey), content, button, outlet),
    );
    input.focus();
  });
}

async function whoIsThere() {
  try {
    return await get("v1/me");
  } catch (error) {
    if (error.status !== 401 || !session.key) throw error;
    session.key = ""; // Or it would hide a cookie that is good.
    throw new Error("The service does not know this key.", { cause: error });
  }
}
