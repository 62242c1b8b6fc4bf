// A script's plan, as one card: its totals, its calls to tick, its code, and then what came of it.

import { STRANDED } from "../calls/answers.js";
import { Excerpt } from "../calls/excerpt.js";
import { attempt, button, confirmed, form } from "../lib/actions.js";
import { get, post, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { capitalised, counted } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { announceChange, poll } from "../lib/poll.js";
import { code } from "../lib/values.js";
import { backLink, failure, warning, working } from "../lib/widgets.js";
import { Review } from "./review.js";
import { forecast, header, progress } from "./summary.js";
import { PlanTable } from "./table.js";

const REST_MILLISECONDS_PER_CALL = 3;
const DENIAL =
  "A denied call raises an error in the script. Unless the script handles that, it ends there, and later calls do not run.";

const isOver = (plan) => plan.has_ended && !plan.outcomes.running && !plan.outcomes.unknown;

/** One plan on a page of its own, also after it has left the inbox. */
export function planView({ id, signal }) {
  const card = new PlanCard(id, signal);
  card.follow();
  return h("div.page", backLink("Inbox", "#/inbox"), h("h1", "Plan"), card.element);
}

export class PlanCard {
  element = h("section.card.decision.plan", { "aria-label": "Plan", tabindex: -1 });
  /** Whether it waits for a person. */
  isWaiting = true;
  #key;
  #signal;
  #onChange;
  #plan;
  #review;
  #isFollowing = false;
  /** Counts this person's answers, so that a slow read never replaces what came after it. */
  #answers = 0;
  #table;
  #excerpt;
  #header = redrawn(h("div.stack", working("Reading the plan…")), () => header(this.#plan, this.#review));
  #figures = h("div.stack");
  #script = redrawn(h("div"), (text) => h("details.script", h("summary", "The script"), code(visible(text))));
  #history = redrawn(h("div.stack"), progress);
  #outlet = h("div");
  #reason = h("input", { placeholder: "Reason, for the calls that you deny", "aria-label": "Reason", maxlength: 2000 });
  #approve = button("", () => this.#decideAsTicked(), "primary");
  #controls = h("fieldset.answers", { hidden: true });

  /** It calls `onChange` whenever it has read the plan, and stops following on `signal`. */
  constructor(key, signal, onChange = () => {}) {
    this.#key = key;
    this.#signal = signal;
    this.#onChange = onChange;
    this.#review = new Review(key);
    this.#excerpt = new Excerpt(signal);
    this.#table = new PlanTable(key, this.#review, () => this.#drawChoice());

    // A reason that is typed while some calls are unticked is for those.
    const onEnter = () => (this.#review.unticked.length ? this.#decideAsTicked() : this.#denyAll());
    const denyAll = button("Deny all", () => this.#denyAll());
    fill(this.#controls, h("div.actions", form("form.actions", onEnter, this.#reason, denyAll), this.#approve));
    fill(
      this.element,
      [this.#header.element, this.#excerpt.element, this.#figures, this.#table.element],
      [this.#script.element, this.#history.element, this.#outlet, this.#controls],
    );
  }

  showPending() {
    this.follow();
  }

  /** Reads the plan again and again, until each of its calls has its outcome. It may ask again later. */
  follow() {
    if (this.#isFollowing) return;
    this.#isFollowing = true;
    const rest = () => this.#review.calls.length * REST_MILLISECONDS_PER_CALL;
    const failed = (error) => fill(this.#plan ? this.#outlet : this.#header.element, failure(error));
    poll(() => this.#look(), this.#signal, { rest }).catch(failed);
  }

  async #look() {
    const answers = this.#answers;
    const plan = await get(url`v1/plans/${this.#key}`, this.#signal);
    if (answers !== this.#answers) return false;
    this.#show(plan);
    return isOver(plan);
  }

  #show(plan) {
    this.#plan = plan;
    this.#review.update(plan);
    this.isWaiting = plan.pending.length > 0;
    this.element.classList.toggle("closed", !this.isWaiting);
    this.#header.draw(plan.outcomes, plan.decided);
    this.#excerpt.show(plan, this.#review.calls[0]?.key);
    this.#script.draw(plan.code);
    this.#history.draw(plan.decided, plan.outcomes, this.isWaiting);
    this.#table.draw();
    this.#drawChoice();
    this.#onChange();
  }

  #drawChoice() {
    const { ticked, unticked, tickable, deniable } = this.#review;
    const isOthers = !tickable.length && h("p.muted", "Waiting for somebody else to approve it.");
    fill(this.#figures, this.isWaiting && [forecast(this.#plan, this.#review, unticked), isOthers]);
    this.#controls.hidden = !(this.isWaiting && deniable.length);
    this.#approve.hidden = !tickable.length;
    this.#approve.disabled = !ticked.length;
    const label = unticked.length
      ? `Approve ${ticked.length}, deny ${unticked.length}`
      : `Approve all ${ticked.length}`;
    this.#approve.textContent = label;
  }

  #decideAsTicked() {
    this.#decide(this.#review.ticked, this.#review.unticked);
  }

  #denyAll() {
    this.#decide([], this.#review.deniable);
  }

  /** The calls are fixed before the question is asked, so what is sent is what was seen. */
  async #decide(approved, denied) {
    if (!(await this.#confirm(approved, denied))) return;
    const approve = approved.filter((call) => call.may_approve).map((call) => call.key);
    const deny = denied.map((call) => call.key);
    await attempt(this.#controls, this.#outlet, async () => {
      const body = { approve, deny, reason: this.#reason.value };
      const answer = await post(url`v1/plans/${this.#key}/decide`, body).finally(() => this.#answers++);
      // They may have been decided by this very answer, if the browser has resent it.
      const late = approve.length + deny.length - answer.applied;
      const tooLate = `${counted(late, "call")} had already been decided or changed. What stands is shown above.`;
      fill(this.#outlet, late && warning(tooLate), !answer.resumes && warning(STRANDED));
      if (!isOver(this.#plan)) this.#show(answer.plan); // Else a look has overtaken this answer, and is the last.
      this.element.focus({ preventScroll: true });
    });
    announceChange();
  }

  #confirm(approved, denied) {
    const parts = [];
    if (approved.length) parts.push(`approve ${counted(approved.length, "call")}`);
    if (denied.length) parts.push(`deny ${counted(denied.length, "call")}`);
    const question = `${capitalised(parts.join(" and "))}?`;
    const takenBack = denied.filter((call) => call.approved_by.length).length;
    const note = takenBack && h("p", `This takes back the approval of ${counted(takenBack, "call")}.`);
    if (!approved.length) return confirmed(question, "Deny", note);
    return confirmed(
      question,
      "Approve",
      forecast(this.#plan, this.#review, denied),
      note,
      denied.length && warning(DENIAL),
    );
  }
}
