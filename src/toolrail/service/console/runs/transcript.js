// A run's steps on a rail, drawn from its events. Chat and the page of a run both show one.

import { Requests } from "../calls/requests.js";
import { url } from "../lib/api.js";
import { h, icon } from "../lib/dom.js";
import { counted, moment } from "../lib/format.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { working } from "../lib/widgets.js";
import { resumeControl } from "./resume.js";
import { CallStep } from "./step.js";

export const isHalt = (event) => event.type === "run_paused" || event.type === "run_ended";

export class Transcript {
  #working = h("li.thinking", working("Working…"));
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
  #onChange;

  /** It calls `onChange` when a waiting call changes, or the run is resumed. */
  constructor(signal, onChange) {
    this.#onChange = onChange;
    this.#requests = new Requests(signal, (call) => this.#callChanged(call));
  }

  /** A paused run whose calls have their answers is running, though it has yet to record a step. */
  get status() {
    return this.#status === "paused" && !this.#pauses.length && !this.#requests.isWaiting ? "running" : this.#status;
  }

  add(event) {
    if (event.type === "run_started") this.#runId = event.run_id;
    if (event.id?.startsWith(`${this.#runId}:`)) return; // A script's own call. Its step sums those up.
    const [at, before] = [event.at ?? Date.now() / 1000, this.#status];
    this.#status = isHalt(event) ? event.status : "running";
    if (event.type === "run_started") this.#append("user", at, message(event));
    else if (event.type === "text") this.#write("model", at).append(event.text);
    else if (event.type === "reasoning") this.#write("reasoning", at).append(event.text);
    else if (event.type === "text_retracted") this.#retract(event.text);
    else if (event.type === "provider_tool")
      this.#append("aside", at, h("p.muted", "The provider ran ", h("code", event.name)));
    else if (event.type === "call_started") this.#step(event, at);
    else if (event.type === "progress") this.#steps.get(event.id)?.report(event);
    else if (event.type === "result") this.#step(event, at).finish(event);
    else if (isHalt(event)) this.#halt(event, at);
    if (isHalt(event) || this.#status !== before) this.#showStatus();
  }

  /** Takes the run's page, for what the journal knows of each call now. */
  showRecords({ events, calls }) {
    for (const { type, id, key } of events) if (type === "call_started") this.#stepsByKey.set(key, this.#steps.get(id));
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
    if (call?.outcome) this.#stepsByKey.get(call.call_key)?.showRecord(call);
    this.#showStatus();
    this.#onChange();
  }

  #showStatus() {
    const { status } = this;
    this.#working.hidden = status !== "running";
    for (const step of this.#steps.values()) step.hold(status === "paused");
  }

  #append(kind, at, ...content) {
    if (kind !== "model" && kind !== "reasoning") this.#writing.clear();
    this.element.querySelector(".resume")?.remove();
    const time = at && h("small.when.muted", moment(at, { seconds: true }));
    return this.element.insertBefore(h(`li.${kind}`, h("div.content", content), time), this.#working);
  }

  #write(kind, at) {
    if (!this.#writing.has(kind)) {
      const words = h("p.prose");
      this.#append(kind, at, kind === "reasoning" ? h("details.muted", h("summary", "Reasoning"), words) : words);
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
    if (!this.#steps.has(event.id))
      this.#append("tool", at, this.#steps.set(event.id, new CallStep(event)).get(event.id).element);
    return this.#steps.get(event.id);
  }

  #halt({ run_id, status, pending, response, detail, usage, cost }, at) {
    for (const step of this.#steps.values()) step.halt(status === "paused");
    if (status === "paused") return this.#pauses.push({ pending, place: this.#append("pause") });
    if (response !== null && typeof response !== "string") this.#append("model", at, code(response));
    const spent = [usage.total_tokens && counted(usage.total_tokens, "token"), Number(cost) && `$${cost}`];
    const link = h("a.to-run", { href: url`#/runs/${run_id}` }, "Open run");
    const facts = h(
      "small.dotted.muted",
      spent.map((words) => words && h("span", words)),
      link,
    );
    const why = detail && status !== "cancelled" && h("span", detail[0].toUpperCase() + detail.slice(1));
    this.#append(
      "end",
      at,
      h("div.row", badge(status), why, facts),
      resumeControl(run_id, status, () => this.#resumed()),
    );
  }

  /** Its next step may be a while in coming. */
  #resumed() {
    this.#status = "running";
    this.#showStatus();
    this.#onChange();
  }
}

function message({ message, attachments = [] }) {
  const files = attachments.map(({ name, media_type }) => h("span.chip", icon("attach"), name ?? media_type));
  return [typeof message === "string" ? h("p.prose", message) : code(message), files.length && h("div.row", files)];
}
