// One call in a run's transcript: its arguments, progress, repairs, result and time.

import { repairList, resultOf } from "../calls/result.js";
import { url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { duration, moment } from "../lib/format.js";
import { isObject, parseOrKeep } from "../lib/json.js";
import { badge } from "../lib/status.js";
import { argumentLine, argumentList, code } from "../lib/values.js";
import { labelled } from "../lib/widgets.js";

export class CallStep {
  #sent;
  /** What the model was told. */
  #result = null;
  /** What the journal knows, which may be newer: a write can end after its run. */
  #record = null;
  /** Its status while it has neither. */
  #status = "running";
  #children = [];
  #isHeld = false;
  #state = h("span.row");
  #body = redrawn(h("div.body"), () => this.#content());
  /** When it was asked for, and later when it ended. An approval may come days after the request. */
  time = h("span");

  constructor({ name, arguments: sent }, at) {
    fill(this.time, moment(at, { seconds: true }));
    this.#sent = typeof sent === "string" ? parseOrKeep(sent) : sent;
    this.element = h(
      "details.card.call",
      h("summary", h("code", name), argumentLine(this.#sent), this.#state),
      this.#body.element,
    );
    this.#update();
  }

  report({ message, done, total }) {
    const bar = total && h("progress", { value: done ?? 0, max: total });
    fill(this.#state, h("small.muted", message), bar, badge("running"));
  }

  get hasEnded() {
    return this.#result !== null;
  }

  finish(result, at) {
    if (this.#record?.state !== "done") fill(this.time, moment(at, { seconds: true }));
    this.#result = result;
    this.element.open = true;
    this.#update();
  }

  halt(isPaused) {
    this.#status = isPaused ? "waiting" : "no result";
    if (!this.#result) this.#update();
  }

  /** A call that makes calls is "running" in the journal even while they wait. */
  hold(isHeld) {
    if (isHeld === this.#isHeld || this.#result) return;
    this.#isHeld = isHeld;
    this.#update();
  }

  showRecord(record) {
    if (record.state === "done") fill(this.time, moment(record.updated, { seconds: true }));
    this.#record = record;
    this.#update();
  }

  /** Takes the recorded calls of a script, or of an agent that is used as a tool. */
  showChildren(calls) {
    const groups = Map.groupBy(calls, ({ name, outcome }) => `${outcome.status} ${name}`).values();
    this.#children = [...groups].map((group) => [group[0].name, group[0].outcome.status, group.length]);
    this.#update();
  }

  #update() {
    const result = this.#result;
    const outcome = this.#record?.outcome;
    let status = result ? statusOf(result) : this.#status;
    if (outcome && (!result || result.error)) status = outcome.status;
    if (status === "running" && this.#isHeld && this.#children.length) status = "waiting";
    const time = result && result.seconds > 0 && h("small.muted.time", duration(result.seconds));
    fill(this.#state, time, result?.repairs.length && badge("repaired"), badge(status));
    this.#body.draw(Boolean(result), this.#record, this.#children);
  }

  #content() {
    const result = this.#result;
    const record = this.#record;
    const link = record && h("small", h("a", { href: url`#/calls/${record.call_key}` }, "Details"));
    const isEdited = record?.decisions.some((decision) => decision.type === "edited");
    const edited = isEdited && labelled("As a person changed them", argumentList(record.arguments));
    const child = ([name, status, count]) => h("div.row", h("code", `${count} × ${name}`), badge(status));
    const children = this.#children.length && labelled("Its calls", this.#children.map(child));
    const given = h("div.stack", argumentsOf(this.#sent), edited, children, result && repairList(result.repairs), link);
    if (!result) return given;
    if (!result.error) return [given, labelled("Result", resultOf(result.output, result.media))];
    if (!record) return [given, labelled("What the model was told", h("p.notice.bad", result.error.message))];
    const told = h("details.muted", h("summary", "What the model was told"), h("p.prose", result.error.message));
    return [given, labelled("Outcome", h("p.outcome", record.outcome.text), told)];
  }
}

function statusOf({ error }) {
  if (!error) return "succeeded";
  if (error.denied) return "denied";
  return error.outcome_unknown ? "unknown" : "failed";
}

/** A script is easier to read as lines than as a JSON string. */
function argumentsOf(sent) {
  if (!isObject(sent) || typeof sent.code !== "string") return labelled("Arguments", argumentList(sent));
  const { code: script, ...others } = sent;
  return [
    labelled("Code", h("div.script", code(script))),
    Object.keys(others).length && labelled("Arguments", argumentList(others)),
  ];
}
