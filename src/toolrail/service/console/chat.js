// Chat. Each message is a run that goes on from the one before. The conversation stays while other views show.

import { session } from "./api.js";
import { fill, h } from "./dom.js";
import { Transcript } from "./transcript.js";
import { attempt, empty, failure, heading } from "./widgets.js";

const NEAR_END_PIXELS = 80;

const thread = h("div.thread", { role: "log", "aria-label": "Conversation" });
const scroller = h("div.scroller", thread);
const outlet = h("div");
const input = h("textarea", { rows: 1, placeholder: "Message the agent", "aria-label": "Message" });
const send = h("button.primary", "Send");
const stop = h("button", { hidden: true }, "Cancel run");
const composer = h("form.composer", input, send);
let view, conversation, latest;
let isAtEnd = true;

export function chatView() {
  if (!session.me.model) {
    const how = [
      "Start the service with ",
      h("code", "--model PROVIDER:NAME"),
      ", or set ",
      h("code", "TOOLRAIL_MODEL"),
    ];
    return h(
      "div.page",
      heading("Chat"),
      empty("Chat needs a model", how, ". Tools, the inbox and MCP work without one."),
    );
  }
  if (!view) {
    const top = heading("Chat", session.me.model, h("div.row", stop, h("button", { onclick: restart }, "New chat")));
    view = h("div.chat", top, scroller, h("footer", outlet, composer));
    restart();
  }
  requestAnimationFrame(refresh);
  return view;
}

function restart() {
  conversation?.abort();
  conversation = new AbortController();
  latest = null;
  fill(outlet);
  fill(thread, empty("Ask for something", "Each call shows here with its arguments, its result and its time."));
  refresh();
  input.focus();
}

function refresh() {
  send.disabled = Boolean(latest && !latest.isOver);
  stop.hidden = !(send.disabled && latest.runId);
  if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
}

async function submit(message) {
  const previous = latest;
  const turn = (latest = new Transcript(conversation.signal, refresh));
  if (!previous) fill(thread);
  thread.append(turn.element);
  [input.value, isAtEnd] = ["", true];
  fill(outlet);
  refresh();
  try {
    await turn.start({ message, previous_run_id: previous?.runId });
  } catch (error) {
    if (latest !== turn) return;
    turn.element.remove();
    latest = previous;
    input.value ||= message;
    fill(outlet, failure(error));
    refresh();
  }
}

composer.onsubmit = (event) => {
  event.preventDefault();
  if (!send.disabled && input.value.trim()) submit(input.value);
};
input.onkeydown = (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    composer.requestSubmit();
  }
};
stop.onclick = () => attempt(stop, outlet, () => latest.cancel());
scroller.onscroll = () => {
  isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
};
