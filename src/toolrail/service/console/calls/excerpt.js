// The end of the conversation that led to a call. "Yes please" means nothing without the messages before it.

import { get, query, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { fileButton } from "../lib/files.js";
import { poll } from "../lib/poll.js";
import { failure } from "../lib/widgets.js";

const MAX_OPEN_LENGTH = 300;
const OPEN_MESSAGES = 3;

export class Excerpt {
  element = h("div.excerpt");
  #signal;
  #hasBegun = false;

  constructor(signal) {
    this.#signal = signal;
  }

  /**
   * Shows the `request` that started the run at once. It reads the rest when it comes near the screen, since an inbox
   * has a hundred cards. `call` is the key of a call that the reader may see.
   */
  show({ run_id, request }, call) {
    if (this.#hasBegun || typeof request !== "string" || !call) return;
    this.#hasBegun = true;
    fill(this.element, h("blockquote.request", words(request || "…")));
    const observer = new IntersectionObserver(
      (entries) => {
        if (!entries.some((entry) => entry.isIntersecting)) return;
        observer.disconnect();
        poll(() => this.#read(run_id, call), this.#signal).catch((error) => this.element.append(failure(error)));
      },
      { root: document.querySelector("main"), rootMargin: "50%" },
    );
    observer.observe(this.element);
  }

  async #read(runId, call) {
    const { messages } = await get(`${url`v1/runs/${runId}/messages`}?${query({ call })}`, this.#signal);
    const quotes = messages.map((message) => quote(message, call, messages.length > 1));
    // A file may be the evidence, so nothing from the first one on is folded away.
    const firstFile = messages.findIndex((message) => message.files.length);
    const folded = quotes.splice(0, Math.min(quotes.length - OPEN_MESSAGES, firstFile < 0 ? Infinity : firstFile));
    fill(this.element, folded.length && h("details", h("summary.muted", "Earlier messages"), folded), quotes);
    return true;
  }
}

function quote({ role, text, files }, call, hasSpeaker) {
  const speaker = hasSpeaker && h("span.label", role === "user" ? "User" : "Agent");
  const buttons = files.map((file) => fileButton(file, call));
  return h(`blockquote.request.${role}`, speaker, text && words(text), h("div.row", buttons));
}

function words(text) {
  const whole = h("p.prose", text);
  return text.length > MAX_OPEN_LENGTH ? h("details", h("summary", `${text.slice(0, 80)}…`), whole) : whole;
}
