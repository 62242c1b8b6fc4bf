// The list of a person's conversations, the latest first.

import { get, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { announceChange, poll } from "../lib/poll.js";
import { badge } from "../lib/status.js";
import { failure } from "../lib/widgets.js";

const PAGE_SIZE = 50;

/** Marks the conversation `current`, and gives its latest run's id to `onLatest` whenever it looks. */
export function conversationList(current, signal, onLatest) {
  let offset = 0;

  const line = ({ conversation, title, status, updated }) =>
    h(
      "a",
      { href: url`#/chat/${conversation}`, "aria-current": conversation === current && "true" },
      h("span.line", title || "Files"),
      status !== "completed" && badge(status),
      h("small.muted", moment(updated)),
    );
  function turn(label, to) {
    const onclick = () => {
      offset = to;
      announceChange();
    };
    return h("button.small", { onclick }, label);
  }
  const list = redrawn(h("div.side-list"), ({ conversations, next }) => [
    conversations.length ? conversations.map(line) : h("p.muted", "Your conversations show here."),
    h("div.row.pager", offset && turn("Newer", offset - PAGE_SIZE), next && turn("Older", next)),
  ]);

  async function look() {
    const page = await get(`v1/conversations?limit=${PAGE_SIZE}&offset=${offset}`, signal);
    list.draw(page);
    const open = page.conversations.find(({ conversation }) => conversation === current);
    if (open) await onLatest(open.run_id);
  }
  poll(look, signal).catch((error) => fill(list.element, failure(error)));
  return h("aside", { "aria-label": "Conversations" }, h("h2.label", "Conversations"), list.element);
}
