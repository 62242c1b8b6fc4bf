// Finding out who is there: from the site's own login, or else by asking for a key.

import { attempt, button, form } from "./lib/actions.js";
import { get } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { failure } from "./lib/widgets.js";

class UnknownKey extends Error {
  message = "The service does not know this key.";
}

/** Gives the answer of /v1/me. Unless a cookie, a proxy or the tab's key names the caller, it asks in `main`. */
export async function signIn(main) {
  try {
    return await whoIsThere();
  } catch (error) {
    return new Promise((resolve) => fill(main, wayIn(error, resolve)));
  }
}

/** Chooses what to show for the `error` of the first try. Only a missing or wrong key leads to the form for one. */
function wayIn(error, onSignedIn) {
  const reload = button("Reload", () => location.reload(), "primary");
  if (error instanceof UnknownKey) return panel("Sign in to toolrail", keyForm(onSignedIn, failure(error)));
  if (error.status !== 401) return panel("The console could not start", failure(error), reload);
  if (!session.hadLogin) return panel("Sign in to toolrail", keyForm(onSignedIn));
  return panel(
    "Your login has lapsed",
    h("p.muted", "Sign in to this site again, and then reload. What you have typed here is kept."),
    reload,
    h("details", h("summary.muted", "Use a key instead"), keyForm(onSignedIn)),
  );
}

function panel(title, ...content) {
  const logo = h("img", { src: "console/logo.svg", alt: "", width: 44, height: 44 });
  return h("div.card.signin", logo, h("h1", title), content);
}

function keyForm(onSignedIn, problem) {
  const input = h("input", { type: "password", autocomplete: "off", autofocus: true });
  const submit = h("button.primary", "Sign in");
  const outlet = h("div", problem);
  const help = h(
    "p.muted",
    "Follow the link that ",
    h("code", "toolrail serve"),
    " printed, or give a key. If this site has a login of its own, sign in there and reload.",
  );

  async function tryKey() {
    const key = input.value.trim();
    if (!/^[!-~]+$/.test(key)) throw new Error("A key is one word of ASCII letters, digits and signs.");
    session.key = key;
    onSignedIn(await whoIsThere());
  }
  const onSubmit = () => attempt(submit, outlet, tryKey);
  return form("form.stack", onSubmit, help, h("label.field", "API key", input), submit, outlet);
}

async function whoIsThere() {
  try {
    return await get("v1/me");
  } catch (error) {
    if (error.status !== 401 || !session.key) throw error;
    session.key = ""; // Or it would hide a cookie that is good.
    throw new UnknownKey();
  }
}
