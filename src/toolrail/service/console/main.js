// The shell: signing in, the theme, and the count of what waits.

import { get, isPassing } from "./lib/api.js";
import { show } from "./lib/json.js";
import { poll } from "./lib/poll.js";
import { session } from "./lib/session.js";
import { navigate } from "./router.js";
import { signIn } from "./signin.js";

const THEME = "toolrail.theme";

const $ = (selector) => document.querySelector(selector);

async function countWaiting() {
  try {
    const { total } = await get("v1/pending?fold=plans&limit=0");
    Object.assign($("#waiting"), { textContent: total > 999 ? "999+" : total, hidden: !total });
    document.title = total ? `(${total}) toolrail` : "toolrail";
    $("#offline").hidden = true;
  } catch (error) {
    $("#offline").hidden = !isPassing(error) || error.status === 429;
  }
}

/** A cookie is shared between tabs, so somebody else may have signed in while this one was hidden. */
async function checkCaller() {
  const me = !document.hidden && !session.key && (await get("v1/me").catch(() => null));
  if (me && show(me) !== show(session.me)) location.reload();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

function signOut() {
  session.end();
  location.replace(location.pathname);
}

const hasKey = () => location.hash.startsWith("#key=");

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
if (hasKey()) {
  session.key = location.hash.slice("#key=".length);
  history.replaceState(null, "", location.pathname); // Out of the address bar, and so out of screenshots and links.
}
addEventListener("hashchange", () => (hasKey() ? location.reload() : session.me && navigate()));

session.me = await signIn($("main"));
$("#caller").textContent = session.me.name;
$("#tenant").textContent = session.me.tenant;
$("#theme").onclick = switchTheme;
Object.assign($("#leave"), { onclick: signOut, hidden: !session.key });
$("#sidebar").hidden = false;
document.addEventListener("visibilitychange", checkCaller);
navigate();
poll(countWaiting, null, { whileHidden: true });
