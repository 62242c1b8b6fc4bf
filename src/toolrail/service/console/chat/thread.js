// The runs of one conversation, oldest first.

import { attempt, button } from "../lib/actions.js";
import { get, url } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { announceChange } from "../lib/poll.js";
import { empty } from "../lib/widgets.js";
import { LiveRun } from "../runs/live.js";

const BATCH = 10;
const NEAR_END_PIXELS = 80;

export class Thread {
  /** The latest run, which is the only one that can be under way. */
  latest = null;
  #path;
  #signal;
  #onChange;
  #known = new Set();
  /** The ids of the runs before the first that is shown. */
  #earlier = [];
  #isSending = false;
  #isAtEnd = true;
  #outlet = h("div");
  #more = button("Show earlier messages", () => attempt(this.#more, this.#outlet, () => this.#showEarlier()), "more");
  #runs = h("div.thread", { role: "log", "aria-label": "Conversation" });
  #welcome = empty("Ask for something", "Each call shows here with its arguments, its result and its time.");
  element = h("div.scroller", this.#more, this.#outlet, this.#welcome, this.#runs);

  /** It reads the conversation at `path`, and calls `onChange` whenever something new is shown. */
  constructor(path, signal, onChange = () => {}) {
    this.#path = path;
    this.#signal = signal;
    this.#onChange = onChange;
    this.#more.hidden = true;
    const scroller = this.element;
    scroller.onscroll = () => {
      this.#isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PIXELS;
    };
    new ResizeObserver(() => this.#isAtEnd && scroller.scrollTo(0, scroller.scrollHeight)).observe(this.#runs);
  }

  /** While a message is being sent, a new run is taken to be its own. */
  has(runId) {
    return this.#isSending || this.#known.has(runId);
  }

  /** Shows the runs that are not yet shown, and gives every run's summary. */
  async load() {
    const { runs } = await get(this.#path, this.#signal).catch((error) => {
      if (error.status !== 404) throw error;
      return { runs: [] };
    });
    const ids = runs.map((run) => run.run_id).filter((id) => !this.#known.has(id));
    const earlier = this.#known.size ? [] : ids.splice(0, ids.length - BATCH);
    const pages = await this.#read(ids);
    for (const page of pages) if (!this.has(page.run_id)) this.#append(this.#open(page));
    for (const id of earlier) this.#known.add(id);
    this.#earlier.push(...earlier);
    this.#more.hidden = !this.#earlier.length;
    return runs;
  }

  /** Resolves once the message has a run, and throws if it is not known to have one. */
  send(message, idempotencyKey) {
    const run = new LiveRun(this.#signal, this.#onChange);
    this.#isSending = true;
    this.#isAtEnd = true;
    return new Promise((resolve, reject) => {
      const onStart = () => {
        if (!this.#known.has(run.id)) this.#append(run);
        announceChange();
        resolve();
      };
      run.start(message, idempotencyKey, onStart).catch(reject);
    }).finally(() => (this.#isSending = false));
  }

  async #showEarlier() {
    const pages = await this.#read(this.#earlier.slice(-BATCH));
    const runs = pages.map((page) => this.#open(page));
    for (const run of runs) run.retire();
    this.#runs.prepend(...runs.map((run) => run.element));
    this.#earlier.length -= pages.length;
    this.#more.hidden = !this.#earlier.length;
  }

  #read(ids) {
    return Promise.all(ids.map((id) => get(url`v1/runs/${id}`, this.#signal)));
  }

  #open(page) {
    const run = new LiveRun(this.#signal, this.#onChange);
    run.open(page);
    return run;
  }

  #append(run) {
    this.latest?.retire();
    this.latest = run;
    this.#known.add(run.id);
    this.#welcome.remove();
    this.#runs.append(run.element);
    this.#onChange();
  }
}
