// The controls with which a person answers a waiting call, and what they are told of their answer.

import { fieldsOf, valueField } from "../form/controls.js";
import { schemaLike } from "../form/schema.js";
import { attempt, button, confirmed, form } from "../lib/actions.js";
import { isAnswer, post, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { show } from "../lib/json.js";
import { announceChange } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { warning } from "../lib/widgets.js";

const CANNOT_RUN = "It cannot run again from here. Say that it did not happen, and ask for it anew.";
const LOST = "The connection was lost. This card will show whether your answer arrived.";
const STANDING =
  "Its later calls then run without asking, whatever their arguments, until somebody takes this back. Budgets still hold, and a repeat or a call after untrusted text still waits for a person.";
export const STRANDED =
  "Your answer is recorded, but this service cannot act on it. The program that made the call must resume it.";

export class Answers {
  #controls = h("fieldset.answers");
  #outlet = h("div");
  element = h("div.stack", this.#outlet, this.#controls);
  #onAnswer;
  #call;
  /** Stands for the controls that are shown, which stay for as long as it does. */
  #offered;
  /** The request that this person has had the chance to read: its `key` and its `arguments`. */
  #seen;
  #isUnconfirmed = false;

  /** It calls `onAnswer` after each try, with the call as it then stands, if that is known. */
  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  /** Shows the controls that fit a call, or none. What has been typed stays for as long as the request does. */
  offer(call) {
    const { key, waits_for, may_approve, may_decide } = call.pending ?? {};
    const offered = show([
      key,
      waits_for,
      may_approve,
      may_decide,
      Boolean(call.may_take_back),
      Boolean(call.has_standing),
    ]);
    this.#call = call;
    // An edit makes a new key. Under one key the arguments can differ only in spelling, as a run's events have them.
    if (!this.#seen || key === this.#seen.key) this.#seen = call.pending;
    if (offered === this.#offered) return;
    this.#offered = offered;
    if (this.#isUnconfirmed) fill(this.#outlet); // The card now says what came of it.
    this.#draw();
  }

  #draw() {
    const controls = this.#controlsFor(this.#call);
    fill(this.#controls, controls).hidden = !controls;
  }

  #controlsFor({ pending, may_take_back, has_standing }) {
    if (!pending && may_take_back) return this.#takeBackControl();
    if (!pending) return has_standing && this.#revokeControl();
    if (pending.may_decide === undefined) return null; // A run's events do not say who may decide.
    if (pending.may_answer) return this.#resultControls(pending);
    if (!pending.may_decide) return h("p.muted", "Waiting for somebody who may decide.");
    if (pending.waits_for === "outcome") return this.#settlementControls(pending);
    const isAsSeen = show(pending.arguments) === show(this.#seen.arguments);
    return isAsSeen ? this.#approvalControls(pending) : this.#changeNotice();
  }

  #approvalControls({ may_approve, editable, approved_by, allows_standing }) {
    const reason = textField("Reason, if you deny it");
    const deny = () => this.#send("deny", () => ({ reason: reason.value }));
    const why = approved_by.includes(session.me.name) ? "You have approved it." : "You asked for it.";
    return [
      !may_approve && h("p.muted", `${why} Somebody else must approve it${approved_by.length ? " too" : ""}.`),
      h(
        "div.actions",
        form("form.actions", deny, reason, h("button", "Deny")),
        may_approve && editable.length && button("Edit", () => this.#edit()),
        may_approve && allows_standing && button("Approve from now on…", () => this.#approveStanding()),
        may_approve && button("Approve", () => this.#send("approve"), "primary"),
      ),
    ];
  }

  async #approveStanding() {
    const { name, run_id, key } = this.#call.pending;
    const span = run_id ? "for the rest of this conversation" : "for this caller, for an hour";
    const about = h("p", STANDING);
    const isMeant = await confirmed(`Approve this call, and ${name} ${span}?`, "Approve", about);
    // While the question was open, somebody may have changed the arguments, which makes another request.
    if (isMeant && this.#call.pending?.key === key) this.#send("approve", () => ({ standing: true }));
  }

  #revokeControl() {
    const revoke = async () => this.#onAnswer(await post(url`v1/calls/${this.#call.key}/revoke`));
    const control = button("Take back", () => attempt(this.#controls, this.#outlet, revoke));
    return h("div.row", control, h("span.muted", `Later calls of ${this.#call.name} run without asking.`));
  }

  /** A click that was meant for the old arguments must not approve the new ones. */
  #changeNotice() {
    const acknowledge = button("Review it again", () => {
      this.#seen = this.#call.pending;
      this.#draw();
    });
    return h("div.row.notice.warn", acknowledge, "The arguments have changed since this card appeared.");
  }

  #edit() {
    const { editable, arguments: given, edit_schema } = this.#call.pending;
    const values = Object.fromEntries(editable.map((name) => [name, given[name]]));
    const guessed = Object.fromEntries(editable.map((name) => [name, schemaLike(given[name])]));
    const fields = fieldsOf({ properties: guessed, ...edit_schema, required: editable }, values);

    /** Only what has changed is sent: a secret is shown masked, and the mask must not replace it. */
    function consent() {
      const entries = Object.entries(fields.read());
      const edits = entries.filter(([name, value]) => show(value) !== show(given[name] ?? null));
      return edits.length ? { arguments: Object.fromEntries(edits) } : undefined;
    }
    const approve = () => {
      const entered = fields.draft();
      const blank = editable.find((name) => entered[name] === undefined && given[name] !== undefined);
      if (blank) fill(this.#outlet, warning(`Give a value for ${blank}.`));
      else this.#send("approve", consent);
    };
    const discard = () => {
      fill(this.#outlet);
      this.#draw();
    };
    const actions = h("div.actions", button("Discard changes", discard), h("button.primary", "Approve with changes"));
    fill(this.#controls, form("form.stack", approve, fields.element, actions));
    this.#controls.querySelector("input, textarea, select")?.focus();
  }

  /** It appears where Approve was a moment ago, so it asks first. */
  #takeBackControl() {
    const takeBack = async () => {
      const about = h("p", "The call is denied, unless it has started by then.");
      if (await confirmed("Take back the approval?", "Take it back", about)) this.#send("deny");
    };
    return h("div.row", button("Take back the approval…", takeBack));
  }

  #settlementControls({ result_schema, may_run_again }) {
    const output = valueField("Its result, if any", result_schema ?? {});
    const happened = () => this.#send("settle", () => ({ happened: true, output: output.read() }));
    const didNot = (run) => () => this.#send("settle", () => ({ happened: false, run }));
    return [
      form("form.actions", happened, output.element, h("button", "It happened")),
      h(
        "div.actions",
        button("It did not happen", didNot(false)),
        may_run_again && button("It did not happen: run it", didNot(true)),
      ),
    ];
  }

  #resultControls({ result_schema }) {
    const result = valueField("Its result", result_schema ?? {});
    const why = textField("Why it failed, if it took no effect");
    const sendIfGiven = (field, body) => () => (field.value.trim() ? this.#send("result", body) : field.focus());
    const answer = sendIfGiven(result.element, () => ({ result: result.read() }));
    const fail = sendIfGiven(why, () => ({ error: why.value }));
    return [
      form("form.actions", answer, result.element, h("button.primary", "Answer")),
      form("form.actions", fail, why, h("button", "It failed")),
    ];
  }

  /** Sends an answer. `readBody` gives its body, and may throw if what was typed cannot be sent. */
  #send(verb, readBody = () => undefined) {
    return attempt(this.#controls, this.#outlet, async () => {
      const body = readBody();
      const { key } = this.#call.pending ?? this.#call;
      this.#isUnconfirmed = false;
      try {
        this.#recorded(await post(url`v1/calls/${key}/${verb}`, body), body);
      } catch (error) {
        this.#notRecorded(error);
      } finally {
        announceChange();
      }
    });
  }

  #recorded(call, body) {
    this.#seen = call;
    this.#onAnswer(call);
    const isAnothers = !call.applied && call.decided_by !== session.me.name; // A browser may resend by itself.
    if (isAnothers) {
      const dropped = body?.reason ? " Your reason was not recorded." : "";
      fill(this.#outlet, warning(`${call.decided_by} had already given the same answer.${dropped}`));
    } else if (!call.resumes) fill(this.#outlet, warning(STRANDED));
  }

  #notRecorded(error) {
    const { type, call } = error.body ?? {};
    this.#isUnconfirmed = !isAnswer(error);
    this.#onAnswer(type === "conflict" && call);
    if (this.#isUnconfirmed) fill(this.#outlet, warning(LOST));
    else if (type === "cannot_run") fill(this.#outlet, warning(CANNOT_RUN));
    else if (error.status === 409) fill(this.#outlet, warning(`Your answer was not recorded. ${error.message}`));
    else throw error;
  }
}

const textField = (label) => h("input", { placeholder: label, "aria-label": label, maxlength: 2000 });
