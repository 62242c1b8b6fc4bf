// A run's steps on a rail, drawn from its events. Chat and the page of a run both show one.

import { Requests } from "../calls/requests.js";
import { url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { fileButton } from "../lib/files.js";
import { capitalised, counted, moment } from "../lib/format.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { working } from "../lib/widgets.js";
import { resumeControl } from "./controls.js";
import { CallStep } from "./step.js";

/** Only the stream that started a run tells of a delay, so a page that reads the journal has to notice it itself. */
const PATIENCE_MILLISECONDS = 20_000;
const SLOW = "The model is slow to answer. You can wait, or cancel the run.";

export const isHalt = (event) => event.type === "run_paused" || event.type === "run_ended";

export class Transcript {
  #working = h("li.thinking");
  element = h("ol.rail", this.#working);
  #runId;
  #status = "running";
  #steps = new Map();
  #stepsByKey = new Map();
  /** The text that the model is writing, by its kind. */
  #writing = new Map();
  #requests;
  /** Pauses that have no cards yet. Only the records say which calls belong to a plan. */
  #pauses = [];
  /** Whether an approved call waits for its tool to be switched on. */
  #isSwitchedOff = false;
  #onChange;
  #patience;

  /** It calls `onChange` when a waiting call changes. */
  constructor(signal, onChange) {
    this.#onChange = onChange;
    this.#requests = new Requests(signal, (call) => this.#callChanged(call));
  }

  /** A paused run whose calls have their answers is running, though it has yet to record a step. */
  get status() {
    const isHeld = this.#pauses.length || this.#requests.isWaiting || this.#isSwitchedOff;
    return this.#status === "paused" && !isHeld ? "running" : this.#status;
  }

  add(event) {
    if (event.type === "run_started") this.#runId = event.run_id;
    if (event.id?.startsWith(`${this.#runId}:`)) return; // A script's own call. Its step sums those up.
    const before = this.#status;
    this.#status = isHalt(event) ? event.status : "running";
    this.#expectNews();
    this.#draw(event, event.at ?? Date.now() / 1000);
    if (isHalt(event) || this.#status !== before) this.#showStatus();
  }

  #draw(event, at) {
    switch (event.type) {
      case "run_started":
        return this.#append("user", timeOf(at), userMessage(event));
      case "text":
        return this.#write("model", at).append(event.text);
      case "reasoning":
        return this.#write("reasoning", at).append(event.text);
      case "text_retracted":
        return this.#retract(event.text);
      case "provider_tool":
        return this.#append("aside", timeOf(at), h("p.muted", "The provider ran ", h("code", event.name)));
      case "call_started":
        return this.#step(event, at);
      case "progress":
        return this.#steps.get(event.id)?.report(event);
      case "result":
        return this.#step(event, at).finish(event, at);
      case "model_delayed":
        clearTimeout(this.#patience);
        return fill(this.#working, working(event.message));
      case "run_resumed":
        return this.#append("aside", timeOf(at), h("p.muted", "Resumed"));
      case "run_paused":
      case "run_ended":
        return this.#halt(event, at);
    }
  }

  /** Says so if nothing comes for a while, and no call is the reason. */
  #expectNews() {
    if (this.#working.textContent !== "Working…") fill(this.#working, working("Working…"));
    clearTimeout(this.#patience);
    this.#patience = setTimeout(() => {
      if ([...this.#steps.values()].every((step) => step.hasEnded)) fill(this.#working, working(SLOW));
    }, PATIENCE_MILLISECONDS);
  }

  /** Takes the run's page, for what the journal knows of each call now. */
  showRecords({ events, calls }) {
    for (const { type, id, key } of events) if (type === "call_started") this.#stepsByKey.set(key, this.#steps.get(id));
    this.#isSwitchedOff = calls.some((call) => call.is_switched_off);
    const records = new Map(calls.map((call) => [call.call_key, call]));
    for (const [key, step] of this.#stepsByKey) if (records.has(key)) step?.showRecord(records.get(key));
    for (const [key, made] of Map.groupBy(calls, (call) => call.parent)) this.#stepsByKey.get(key)?.showChildren(made);
    for (const { pending, place } of this.#pauses.splice(0)) {
      const add = (card) => place.before(h("li.asks", h("div.content", card)));
      for (const call of pending) this.#requests.cardOf({ ...call, plan: records.get(call.call_key)?.plan }, add);
      place.remove();
    }
    this.#requests.showRecords(records);
    this.#showStatus();
  }

  #callChanged(call) {
    if (call?.outcome?.status === "running") this.#isSwitchedOff = false;
    if (call?.outcome) this.#stepsByKey.get(call.call_key)?.showRecord(call);
    this.#showStatus();
    this.#onChange();
  }

  #showStatus() {
    const { status } = this;
    this.#working.hidden = status !== "running";
    for (const step of this.#steps.values()) step.hold(status === "paused");
  }

  #append(kind, time, ...content) {
    if (kind !== "model" && kind !== "reasoning") this.#writing.clear();
    this.element.querySelector(".resume")?.remove();
    const item = h(`li.${kind}`, h("div.content", content), h("small.when.muted", time));
    return this.element.insertBefore(item, this.#working);
  }

  #write(kind, at) {
    if (!this.#writing.has(kind)) {
      const words = h("p.prose");
      const content = kind === "reasoning" ? h("details.muted", h("summary", "Reasoning"), words) : words;
      this.#append(kind, timeOf(at), content);
      this.#writing.set(kind, words);
    }
    return this.#writing.get(kind);
  }

  #retract(text) {
    const words = this.#writing.get("model");
    if (words) words.textContent = words.textContent.slice(0, words.textContent.length - text.length);
  }

  #step(event, at) {
    this.#writing.clear();
    if (!this.#steps.has(event.id)) {
      const step = new CallStep(event, at);
      this.#steps.set(event.id, step);
      this.#append("tool", step.time, step.element);
    }
    return this.#steps.get(event.id);
  }

  #halt(event, at) {
    const { run_id, status, pending, response } = event;
    for (const step of this.#steps.values()) step.halt(status === "paused");
    if (status === "paused") return this.#pauses.push({ pending, place: this.#append("pause") });
    if (response !== null && typeof response !== "string") this.#append("model", timeOf(at), code(response));
    this.#append("end", timeOf(at), ending(event), resumeControl(run_id, status));
  }
}

const timeOf = (at) => moment(at, { seconds: true });

function userMessage({ run_id, message, attachments = [] }) {
  const files = attachments.map((file, number) => fileButton({ ...file, run_id, number }));
  const words = typeof message === "string" ? message && h("p.prose", message) : code(message);
  return [words, h("div.row", files)];
}

/** How a run ended, and what it spent. */
function ending({ run_id, status, detail, usage, cost }) {
  const why = status !== "cancelled" && detail && capitalised(detail);
  const spent = [usage.total_tokens && counted(usage.total_tokens, "token"), Number(cost) && `$${cost}`];
  const figures = spent.filter(Boolean).map((words) => h("span", words));
  const link = h("a.to-run", { href: url`#/runs/${run_id}` }, "Open run");
  return h("div.row", badge(status), why && h("span", why), h("small.dotted.muted", figures, link));
}
