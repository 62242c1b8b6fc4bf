// The controls with which a person answers a waiting call, and what they are told of their answer.

import { fieldsOf } from "../form/controls.js";
import { schemaLike } from "../form/schema.js";
import { attempt, button, form } from "../lib/actions.js";
import { isAnswer, post, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { parseOrKeep, show } from "../lib/json.js";
import { announceChange } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { warning } from "../lib/widgets.js";

const CANNOT_RUN = "It cannot run again from here. Say that it did not happen, and ask for it anew.";
export const STRANDED =
  "Your answer is recorded, but this service cannot act on it. The program that made the call must resume it.";

export class Answers {
  #controls = h("fieldset.answers");
  #outlet = h("div");
  element = h("div.stack", this.#outlet, this.#controls);
  #onAnswer;
  #pending;
  #offered;
  /** The arguments that this person has had the chance to read. */
  #seen;
  #isUnconfirmed = false;

  /** It calls `onAnswer` after each try, with the call as it then stands, if that is known. */
  constructor(onAnswer) {
    this.#onAnswer = onAnswer;
  }

  /** Shows the controls for a request, or none. What has been typed stays for as long as the request does. */
  offer(pending) {
    const offered = pending ? show([pending.key, pending.waits_for, pending.may_approve, pending.may_decide]) : "";
    this.#pending = pending;
    this.#seen ??= pending && show(pending.arguments);
    if (offered === this.#offered) return;
    this.#offered = offered;
    if (this.#isUnconfirmed) fill(this.#outlet); // The card now says what came of it.
    this.#draw();
  }

  #draw() {
    const pending = this.#pending;
    this.#controls.hidden = !pending;
    if (!pending || pending.may_decide === undefined)
      fill(this.#controls); // A run's events do not say who may decide.
    else if (pending.may_answer) fill(this.#controls, this.#result());
    else if (!pending.may_decide) fill(this.#controls, h("p.muted", "Waiting for somebody who may decide."));
    else if (pending.waits_for === "outcome") fill(this.#controls, this.#settlement());
    else fill(this.#controls, show(pending.arguments) === this.#seen ? this.#approval() : this.#changed());
  }

  #approval() {
    const { may_approve, editable, approved_by } = this.#pending;
    const reason = field("Reason, if you deny it");
    const why = approved_by.includes(session.me.name) ? "You have approved it." : "You asked for it.";
    return [
      !may_approve && h("p.muted", `${why} Somebody else must approve it${approved_by.length ? " too" : ""}.`),
      h(
        "div.actions",
        form("form.actions", () => this.#send("deny", { reason: reason.value }), reason, h("button", "Deny")),
        may_approve && editable.length && button("Edit", () => this.#edit()),
        may_approve && button("Approve", () => this.#send("approve"), "primary"),
      ),
    ];
  }

  /** A click that was meant for the old arguments must not approve the new ones. */
  #changed() {
    const acknowledge = () => {
      this.#seen = show(this.#pending.arguments);
      this.#draw();
    };
    return h(
      "div.row.notice.warn",
      button("Review it again", acknowledge),
      "The arguments have changed since this card appeared.",
    );
  }

  #edit() {
    const { editable, arguments: given, edit_schema } = this.#pending;
    const each = (value) => Object.fromEntries(editable.map((name) => [name, value(given[name])]));
    const fields = fieldsOf(
      { properties: each(schemaLike), ...edit_schema, required: editable },
      each((value) => value),
    );
    const approve = () => {
      const entered = fields.read();
      const blank = editable.find((name) => entered[name] === undefined && given[name] !== undefined);
      if (blank) return fill(this.#outlet, warning(`Give a value for ${blank}.`));
      // Only what has changed is sent: a secret is shown masked, and the mask must not replace it.
      const edits = Object.entries(entered).filter(([name, value]) => show(value) !== show(given[name] ?? null));
      this.#send("approve", edits.length ? { arguments: Object.fromEntries(edits) } : undefined);
    };
    const back = () => {
      fill(this.#outlet);
      this.#draw();
    };
    const actions = h("div.actions", button("Discard changes", back), h("button.primary", "Approve with changes"));
    fill(this.#controls, form("form.stack", approve, fields.element, actions))
      .querySelector("input, textarea, select")
      ?.focus();
  }

  #settlement() {
    const output = field("Its result, if any");
    const happened = () =>
      this.#send("settle", { happened: true, output: output.value ? parseOrKeep(output.value) : null });
    return [
      form("form.actions", happened, output, h("button", "It happened")),
      h(
        "div.actions",
        button("It did not happen", () => this.#send("settle", { happened: false, run: false })),
        button("It did not happen: run it", () => this.#send("settle", { happened: false })),
      ),
    ];
  }

  #result() {
    const result = h("textarea", { rows: 1, placeholder: "Text or JSON", "aria-label": "Its result" });
    const answer = () => (result.value ? this.#send("result", { result: parseOrKeep(result.value) }) : result.focus());
    return form("form.actions", answer, result, h("button.primary", "Answer"));
  }

  #send(verb, body) {
    return attempt(this.#controls, this.#outlet, async () => {
      this.#isUnconfirmed = false;
      try {
        const call = await post(url`v1/calls/${this.#pending.key}/` + verb, body);
        this.#seen = show(call.arguments);
        this.#onAnswer(call);
        const isAnothers = !call.applied && call.decided_by !== session.me.name; // A browser may resend by itself.
        if (isAnothers) fill(this.#outlet, warning(`${call.decided_by} had already given the same answer.`));
        else if (!call.resumes) fill(this.#outlet, warning(STRANDED));
      } catch (error) {
        this.#isUnconfirmed = !isAnswer(error);
        this.#onAnswer(error.body?.type === "conflict" && error.body.call);
        if (this.#isUnconfirmed)
          fill(this.#outlet, warning("The connection was lost. This card will show whether your answer arrived."));
        else if (error.body.type === "cannot_run") fill(this.#outlet, warning(CANNOT_RUN));
        else if (error.status === 409) fill(this.#outlet, warning(`Your answer was not recorded. ${error.message}`));
        else throw error;
      } finally {
        announceChange();
      }
    });
  }
}

const field = (label) => h("input", { placeholder: label, "aria-label": label, maxlength: 2000 });
