// Which view shows. An address is `#/name/id?query`.

import { auditView } from "./audit/view.js";
import { callsView, callView } from "./calls/view.js";
import { chatView, conversationView } from "./chat/view.js";
import { decidedView, inboxView } from "./inbox/view.js";
import { randomId } from "./lib/api.js";
import { fill } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { signalSource } from "./lib/timing.js";
import { failure } from "./lib/widgets.js";
import { overviewView } from "./overview/view.js";
import { planView } from "./plans/card.js";
import { runsView, runView } from "./runs/view.js";
import { toolsView } from "./tools/view.js";

// A view takes a route, and gives an element. `list` is the view for an address with no id, and `one` for the others.
const VIEWS = new Map([
  ["overview", { list: overviewView, one: overviewView }],
  ["tools", { list: toolsView, one: toolsView }],
  ["chat", { list: chatView, one: chatView }],
  ["inbox", { list: inboxView, one: callView }],
  ["decided", { list: decidedView, one: callView, under: "inbox" }],
  ["plans", { list: inboxView, one: planView, under: "inbox" }],
  ["runs", { list: runsView, one: runView }],
  ["conversations", { list: runsView, one: conversationView, under: "runs" }],
  ["calls", { list: callsView, one: callView }],
  ["audit", { list: auditView, one: auditView }],
]);

const main = document.querySelector("main");
const newVisit = signalSource();
/** What the views keep for each entry of the browser's history, by the id in that entry's state. */
const keptByEntry = new Map();

export async function navigate() {
  const route = currentRoute();
  const { list, one, under = route.name } = VIEWS.get(route.name);
  for (const link of document.querySelectorAll("#sidebar nav a"))
    link.ariaCurrent = link.hash === `#/${under}` ? "page" : null;

  const { scrollTop = 0 } = route.kept;
  const view = await open(route.id ? one : list, route).catch(failure);
  if (route.signal.aborted || view.isConnected) return;
  fill(main, view);
  (view.querySelector("[autofocus]") ?? main).focus();
  main.scrollTop = scrollTop;
  main.addEventListener("scroll", () => route.keep({ scrollTop: main.scrollTop }), { signal: route.signal });
}

const open = async (view, route) => view({ ...route, id: decodeURIComponent(route.id) });

/**
 * A route has the `name`, `id` and `query` of the address, and a `signal` that aborts when it is left. `replace` changes
 * the address in place. What is given to `keep` is in `kept` when Back or Forward returns here.
 */
function currentRoute() {
  const [path, search] = location.hash.split("?");
  const [, asked, id = ""] = path.split("/");
  const name = VIEWS.has(asked) ? asked : firstView();

  const entry = history.state ?? randomId();
  history.replaceState(entry, "");
  if (!keptByEntry.has(entry)) keptByEntry.set(entry, {});
  const kept = keptByEntry.get(entry);
  const keep = (facts) => Object.assign(kept, facts);

  function replace(hash) {
    // If the entry has changed, the person has left, and `hashchange` has yet to say so.
    if (history.state === entry) history.replaceState(entry, "", hash);
  }
  return { name, id, query: new URLSearchParams(search), signal: newVisit(), replace, kept, keep };
}

const firstView = () => (session.isApprover ? "overview" : "tools");
