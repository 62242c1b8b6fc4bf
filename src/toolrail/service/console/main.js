// The shell: signing in, the theme, and the count of what waits.

import { get, isPassing, isWrongCaller } from "./lib/api.js";
import { poll } from "./lib/poll.js";
import { session } from "./lib/session.js";
import { navigate } from "./router.js";
import { signIn } from "./signin.js";

const THEME = "toolrail.theme";
const KEY_PREFIX = "#key=";

const byId = (id) => document.getElementById(id);

/** This poll never stops, so it is also what notices an outage, or that somebody else has signed in. */
async function countWaiting() {
  let failure = null;
  try {
    const { total } = await get("v1/pending?fold=plans&limit=0");
    byId("waiting").textContent = total > 999 ? "999+" : total;
    byId("waiting").hidden = !total;
    document.title = total ? `(${total}) toolrail` : "toolrail";
  } catch (error) {
    failure = error;
  }
  byId("offline").hidden = !(failure && isPassing(failure) && failure.status !== 429);
  byId("other-login").hidden = !(failure && isWrongCaller(failure));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(THEME, dataset.theme);
}

function signOut() {
  session.end();
  location.replace(location.pathname);
}

function onAddressChange() {
  if (location.hash.startsWith(KEY_PREFIX)) location.reload();
  else if (session.me) navigate();
}

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
if (location.hash.startsWith(KEY_PREFIX)) {
  session.key = location.hash.slice(KEY_PREFIX.length);
  history.replaceState(null, "", location.pathname); // Out of the address bar, and so out of screenshots and links.
}
addEventListener("hashchange", onAddressChange);

session.begin(await signIn(document.querySelector("main")));
byId("caller").textContent = session.me.name;
byId("tenant").textContent = session.me.tenant;
byId("theme").onclick = switchTheme;
byId("leave").onclick = signOut;
byId("leave").hidden = !session.key;
byId("reload").onclick = () => location.reload();
byId("to-overview").hidden = !session.isApprover;
byId("sidebar").hidden = false;
navigate();
poll(countWaiting, null, { whileHidden: true });
