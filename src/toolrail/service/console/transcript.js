// A run, drawn from its events. Chat and the page of a run both show one.

import { events, isPassing, post, sleep, url } from "./api.js";
import { CallCard } from "./call.js";
import { decisions } from "./decision.js";
import { fill, h } from "./dom.js";
import { attempt, badge, code, failure } from "./widgets.js";

const RETRY_MILLISECONDS = 1000;

export class Transcript {
  runId = null;
  status = "running";
  #steps = h("ol.rail");
  #outlet = h("div");
  element = h("div.transcript", this.#steps, this.#outlet);
  #signal;
  #onChange;
  #calls;
  #words;
  #showWaiting;
  /** The last step that is shown in full. With -1, the next stream starts afresh. */
  #shown = -1;

  /** It stops following the run on `signal`, and calls `onChange` after each event. */
  constructor(signal, onChange) {
    this.#signal = signal;
    this.#onChange = onChange;
  }

  get isOver() {
    return !["running", "paused"].includes(this.status);
  }

  /** Starts a run. It throws only if none was started. */
  async start(request) {
    try {
      const body = JSON.stringify({ ...request, stream: true });
      for await (const event of events("v1/chat", { method: "POST", body, signal: this.#signal })) this.add(event);
    } catch (error) {
      if (!this.runId) throw error;
    }
    await this.follow();
  }

  /** Reads on from the journal until the run is over: through pauses, and through restarts of the service. */
  async follow() {
    while (!this.isOver && !this.#signal.aborted) {
      try {
        const path = url`v1/runs/${this.runId}/events?after=${this.#shown}`;
        for await (const event of events(path, { signal: this.#signal })) this.add(event);
      } catch (error) {
        if (!isPassing(error)) return fill(this.#outlet, failure(error));
      }
      if (!this.isOver) await sleep(RETRY_MILLISECONDS);
    }
  }

  cancel() {
    return post(url`v1/runs/${this.runId}/cancel`);
  }

  add(event) {
    [this.status, this.#shown] = ["running", -1];
    if (event.type === "run_started") this.#begin(event);
    else if (event.type === "text") this.#say(event.text);
    else if (event.type === "call_started") this.#call(event);
    else if (event.type === "progress") this.#calls.get(event.id)?.report(event);
    else if (event.type === "result") this.#finish(event);
    else if (event.type === "error") fill(this.#outlet, failure({ message: event.error.detail, body: event.error }));
    else this.#halt(event);
    this.#onChange(event);
  }

  #append(kind, ...content) {
    this.#words = null;
    this.#steps.querySelector(".resume")?.remove();
    return this.#steps.appendChild(h(`li.${kind}`, content));
  }

  #begin({ run_id, message }) {
    this.runId = run_id;
    this.#calls = new Map();
    this.#showWaiting = decisions((card) => this.#append("asks", card));
    fill(this.#steps);
    this.#append("user", h("p.prose", typeof message === "string" ? message : code(message)));
  }

  #say(text) {
    this.#words ??= this.#append("model", h("p.prose")).firstChild;
    this.#words.append(text);
  }

  #call(event) {
    this.#words = null;
    if (!this.#calls.has(event.id)) {
      this.#append("tool", this.#calls.set(event.id, new CallCard(event)).get(event.id).element);
    }
    return this.#calls.get(event.id);
  }

  #finish(event) {
    this.#call(event).finish(event);
    const cards = [...this.#calls.values()];
    if (cards.length > 1) {
      const slowest = Math.max(...cards.map((card) => card.seconds));
      for (const card of cards) card.scale(slowest);
    }
  }

  #halt({ status, step, pending, response, detail, usage }) {
    [this.status, this.#shown] = [status, step];
    this.#showWaiting(status === "paused" ? pending : []);
    dispatchEvent(new Event("pendingchange"));
    for (const card of this.#calls.values()) card.mark(status === "paused" ? "waiting" : "no result");
    if (status === "paused") return;
    if (response !== null && typeof response !== "string") this.#append("model", code(response));
    const tokens = usage.total_tokens && h("span", `${usage.total_tokens.toLocaleString()} tokens`);
    const link = h("a", { href: url`#/runs/${this.runId}` }, this.runId);
    const resume = status === "failed" && h("button.resume", { onclick: () => this.#resume(resume) }, "Resume");
    this.#append("end", h("small.row.muted", badge(status), detail && h("span", detail), tokens, link, resume));
  }

  #resume(button) {
    attempt(button, this.#outlet, async () => {
      await post(url`v1/runs/${this.runId}/resume`);
      this.status = "running";
      this.#onChange({ type: "resumed" });
      await this.follow();
    });
  }
}
