// A script's plan, as one card: its totals, its calls to tick, its code, and then what came of it.

import { STRANDED } from "../calls/answers.js";
import { origin, requestOf } from "../calls/particulars.js";
import { attempt, button, confirmed, form } from "../lib/actions.js";
import { get, post, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { visible } from "../lib/json.js";
import { announceChange, poll } from "../lib/poll.js";
import { badge } from "../lib/status.js";
import { code } from "../lib/values.js";
import { failure, warning, working } from "../lib/widgets.js";
import { cautions, progress, titleOf, totals } from "./summary.js";
import { PlanTable } from "./table.js";

const REST_MILLISECONDS_PER_CALL = 3;
const DENIAL =
  "A denied call raises an error in the script. Unless the script handles that, it ends there, and later calls do not run.";

export class PlanCard {
  /** Whether it waits for a person. */
  isWaiting = true;
  #key;
  #signal;
  #onChange;
  #plan;
  #following = null;
  /** Counts this person's answers, so that a slow read never replaces what came after it. */
  #answers = 0;
  #table;
  #top = h("div.stack", working("Reading the plan…"));
  #figures = h("div.stack");
  #script = h("div");
  #history = h("div.stack");
  #outlet = h("div");
  #reason = h("input", { placeholder: "Reason, for the calls that you deny", "aria-label": "Reason", maxlength: 2000 });
  #approve = button("", () => this.#decide(this.#table.ticked, this.#table.unticked), "primary");
  #denial = form("form.actions", () => this.#decide([], this.#deniable), this.#reason, h("button", "Deny all"));
  #controls = h("fieldset.answers", { hidden: true }, h("div.actions", this.#denial, this.#approve));
  #drawTop = redrawn(this.#top, header);
  #drawScript = redrawn(this.#script, (text) => h("details.script", h("summary", "The script"), code(visible(text))));
  #drawHistory = redrawn(this.#history, progress);
  element = h("section.card.decision.plan", { "aria-label": "Plan", tabindex: -1 });

  /** It calls `onChange` whenever it has read the plan, and stops following on `signal`. */
  constructor(key, signal, onChange = () => {}) {
    [this.#key, this.#signal, this.#onChange] = [key, signal, onChange];
    this.#table = new PlanTable(key, () => this.#drawChoice());
    fill(
      this.element,
      this.#top,
      this.#figures,
      this.#table.element,
      this.#script,
      this.#history,
      this.#outlet,
      this.#controls,
    );
  }

  get #deniable() {
    return this.#plan.pending.filter((call) => call.may_decide);
  }

  showPending() {
    this.follow();
  }

  /** Reads the plan again and again, until each of its calls has its outcome. It may ask again later. */
  follow() {
    const failed = (error) => fill(this.#plan ? this.#outlet : this.#top, failure(error));
    const size = () => Object.values(this.#plan?.outcomes ?? {}).reduce((all, count) => all + count, 0);
    const rest = () => size() * REST_MILLISECONDS_PER_CALL;
    this.#following ??= poll(() => this.#look(), this.#signal, { rest }).catch(failed);
  }

  async #look() {
    const answers = this.#answers;
    const plan = await get(url`v1/plans/${this.#key}`, this.#signal);
    if (answers !== this.#answers) return false;
    this.#show(plan);
    return plan.has_ended && !plan.outcomes.running && !plan.outcomes.unknown;
  }

  #show(plan) {
    this.#plan = plan;
    this.isWaiting = plan.pending.length > 0;
    this.element.classList.toggle("closed", !this.isWaiting);
    const { caller, tenant, created, run_id, request } = plan;
    this.#drawTop(titleOf(plan), this.isWaiting, { caller, tenant, created, run_id, request });
    this.#drawScript(plan.code);
    this.#drawHistory(plan.decided, plan.outcomes, this.isWaiting);
    this.#table.show(plan.pending);
    this.#drawChoice();
    this.#onChange();
  }

  #drawChoice() {
    const { ticked, unticked, decidable } = this.#table;
    const isOthers = this.isWaiting && !decidable.length;
    fill(
      this.#figures,
      this.isWaiting && [totals(this.#plan, unticked), cautions(this.#plan)],
      isOthers && h("p.muted", "Waiting for somebody else to approve it."),
    );
    this.#controls.hidden = !this.#deniable.length;
    this.#approve.hidden = !decidable.length;
    this.#approve.disabled = !ticked.length;
    fill(
      this.#approve,
      unticked.length ? `Approve ${ticked.length}, deny ${unticked.length}` : `Approve all ${ticked.length}`,
    );
  }

  /** The calls are fixed before the question is asked, so what is sent is what was seen. */
  async #decide(approved, denied) {
    const parts = [
      approved.length && `approve ${counted(approved.length, "call")}`,
      denied.length && `deny ${counted(denied.length, "call")}`,
    ];
    const question = `${parts
      .filter(Boolean)
      .join(" and ")
      .replace(/^./, (first) => first.toUpperCase())}?`;
    const about = approved.length && [
      totals(this.#plan, denied),
      cautions(this.#plan),
      denied.length && warning(DENIAL),
    ];
    if (!(await confirmed(question, approved.length ? "Approve" : "Deny", about))) return;
    const keys = (calls) => calls.map((call) => call.key);
    const body = { approve: keys(approved), deny: keys(denied), reason: this.#reason.value };
    await attempt(this.#controls, this.#outlet, async () => {
      const answer = await post(url`v1/plans/${this.#key}/decide`, body).finally(() => this.#answers++);
      const late = approved.length + denied.length - answer.applied;
      // Perhaps by this very answer, if the browser has resent it.
      const tooLate = `${counted(late, "call")} had already been decided or changed. What stands is shown above.`;
      fill(this.#outlet, late && warning(tooLate), !answer.resumes && warning(STRANDED));
      this.#show(answer.plan);
      this.element.focus({ preventScroll: true });
    });
    announceChange();
  }
}

function header(title, isWaiting, about) {
  const status = isWaiting ? badge("waiting", "needs approval") : badge("decided");
  return [h("header.title", h("div", h("h2", title), origin(about)), status), requestOf(about.request)];
}
