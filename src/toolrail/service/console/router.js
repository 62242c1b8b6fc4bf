// Which view shows. An address is `#/name/id?query`.

import { auditView } from "./audit/view.js";
import { callsView } from "./calls/list.js";
import { callView } from "./calls/page.js";
import { chatView } from "./chat/view.js";
import { decidedView, inboxView } from "./inbox/view.js";
import { fill } from "./lib/dom.js";
import { session } from "./lib/session.js";
import { failure } from "./lib/widgets.js";
import { planView } from "./plans/page.js";
import { runsView } from "./runs/list.js";
import { runView } from "./runs/page.js";
import { toolsView } from "./tools/view.js";

// A view takes a route, `{name, id, query, replace, signal}`, and gives an element. The signal aborts when it is left.
const VIEWS = new Map([
  ["tools", { list: toolsView, one: toolsView }],
  ["chat", { list: chatView, one: chatView }],
  ["inbox", { list: inboxView, one: callView }],
  ["decided", { list: decidedView, one: callView, under: "inbox" }],
  ["plans", { list: inboxView, one: planView, under: "inbox" }],
  ["runs", { list: runsView, one: runView }],
  ["calls", { list: callsView, one: callView }],
  ["audit", { list: auditView, one: auditView }],
]);

let visit = new AbortController();

export async function navigate() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, search] = location.hash.split("?");
  const [, asked, id = ""] = path.split("/");
  const name = VIEWS.has(asked) ? asked : session.me.approve && !session.me.admin ? "inbox" : "tools";
  const { list, one, under = name } = VIEWS.get(name);
  for (const link of document.querySelectorAll("#sidebar nav a"))
    link.ariaCurrent = link.hash === `#/${under}` ? "page" : null;

  let address = location.hash;
  function replace(hash) {
    if (location.hash !== address) return; // The person has left, and `hashchange` has yet to say so.
    history.replaceState(null, "", hash);
    address = location.hash;
  }
  const open = async () =>
    (id ? one : list)({ name, id: decodeURIComponent(id), query: new URLSearchParams(search), replace, signal });
  const view = await open().catch(failure);
  if (signal.aborted || view.isConnected) return;
  const main = fill(document.querySelector("main"), view);
  main.scrollTop = 0;
  (view.querySelector("[autofocus]") ?? main).focus();
}
