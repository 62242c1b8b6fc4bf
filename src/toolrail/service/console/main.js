// The shell: signing in, the navigation, and which view shows.

import { get, isPassing, session, sleep } from "./api.js";
import { chatView } from "./chat.js";
import { fill } from "./dom.js";
import { inboxView } from "./inbox.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { signIn } from "./signin.js";
import { toolsView } from "./tools.js";
import { failure } from "./widgets.js";

const POLL_MILLISECONDS = 3000;
const THEME = "toolrail.theme";

// A view takes the rest of the address and a signal for when it is left, and gives an element.
const VIEWS = new Map([
  ["tools", toolsView],
  ["chat", chatView],
  ["runs", (id, signal) => (id ? runView(id, signal) : runsView(signal))],
  ["inbox", inboxView],
]);

const $ = (selector) => document.querySelector(selector);
let visit = new AbortController();

async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [, asked, rest = ""] = location.hash.split("/");
  const name = VIEWS.has(asked) ? asked : "tools";
  for (const link of document.querySelectorAll("#sidebar nav a")) {
    link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
  }
  let view;
  try {
    view = await VIEWS.get(name)(decodeURIComponent(rest), signal);
  } catch (error) {
    view = failure(error);
  }
  if (signal.aborted || view.isConnected) return;
  fill($("main"), view);
  (view.querySelector(".composer textarea") ?? $("main")).focus();
}

async function countWaiting() {
  try {
    const { total } = await get("v1/pending?limit=1");
    Object.assign($("#waiting"), { textContent: total, hidden: !total });
    document.title = total ? `(${total}) toolrail` : "toolrail";
    $("#offline").hidden = true;
  } catch (error) {
    $("#offline").hidden = !isPassing(error) || error.status === 429;
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

function signOut() {
  session.key = null;
  location.reload();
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
$("#theme").onclick = switchTheme;
Object.assign($("#leave"), { onclick: signOut, hidden: !session.key });
$("#sidebar").hidden = false;
addEventListener("pendingchange", countWaiting);
navigate();
for (;;) {
  await countWaiting();
  await sleep(POLL_MILLISECONDS);
}
