// Chat: the list of conversations beside the open one. The journal keeps them, so any tab or restart finds them again.

import { button } from "../lib/actions.js";
import { randomId, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { backLink, empty, heading } from "../lib/widgets.js";
import { cancelButton } from "../runs/controls.js";
import { Composer } from "./composer.js";
import { conversationList } from "./conversations.js";
import { Thread } from "./thread.js";

export async function chatView({ id: given, replace, signal }) {
  if (!session.me.model) return withoutModel();
  const id = given || session.recall("conversation") || randomId();
  session.remember("conversation", id);
  replace(url`#/chat/${id}`);

  const outlet = h("div");
  const composer = new Composer(id, outlet, (message, key) => thread.send({ ...message, conversation: id }, key));
  const thread = new Thread(url`v1/conversations/${id}`, signal, () => {
    composer.isBlocked = Boolean(thread.latest?.isUnderWay);
    cancel.hidden = !thread.latest?.canBeCancelled;
  });
  const cancel = cancelButton(outlet, () => thread.latest);

  // A message may have arrived though its answer did not, or come from another tab.
  const catchUp = async () => composer.reconcile(await thread.load());
  await catchUp();
  const list = conversationList(id, signal, (runId) => thread.has(runId) || catchUp());
  const toggle = h("button.narrow", { onclick: () => view.classList.toggle("listing") }, "History");
  const start = button("New chat", () => (location.hash = url`#/chat/${randomId()}`));
  const top = heading("Chat", session.me.model, h("div.actions", cancel, toggle, start));
  const view = h("div.split.chats", list, h("div.chat", top, thread.element, h("footer", outlet, composer.element)));
  return view;
}

/** The conversation that a run is part of, for whoever may read the run. Only its own caller can speak in it. */
export async function conversationView({ id, signal }) {
  const thread = new Thread(url`v1/runs/${id}/conversation`, signal);
  await thread.load();
  return h("div.page.conversation", backLink("Run", url`#/runs/${id}`), heading("Conversation"), thread.element);
}

function withoutModel() {
  const how = ["Start the service with ", h("code", "--model PROVIDER:NAME"), ", or set ", h("code", "TOOLRAIL_MODEL")];
  return h(
    "div.page",
    heading("Chat"),
    empty("Chat needs a model", how, ". Tools, the inbox and MCP work without one."),
  );
}
