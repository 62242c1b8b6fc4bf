// The writes of one tool's form. Each runs once, and its outcome is found again after a cut or a reload.
//
// A request can arrive though its answer does not, so a person cannot tell whether to press Run again. The tab
// therefore remembers each set of arguments, with its idempotency key, before it sends it, and only ever sends it under
// that key. Remembering just the latest is not enough: an edit that is taken back would get a new key. Only "Run
// again…", which asks first, gives the same arguments a new one.
//
// A submission is `{key, text, isWhole, sentAt, state}`. Its `text` has no secrets, and `isWhole` tells that it lacks
// none. Its state is one of:
//   "sent"     No answer has come, so it may or may not have arrived.
//   "arrived"  The service has had it.
//   "refused"  The service turned it away, and kept no record.

import { CallCard } from "../calls/card.js";
import { resultCard } from "../calls/result.js";
import { withoutSecrets } from "../form/schema.js";
import { attempt, button, confirmed } from "../lib/actions.js";
import { get, isAnswer, isWrongCaller, post, randomId, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { moment } from "../lib/format.js";
import { canonical, parseOrKeep } from "../lib/json.js";
import { announceChange, poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { isOpen } from "../lib/status.js";
import { signalSource } from "../lib/timing.js";
import { argumentList } from "../lib/values.js";
import { failure, warning, working } from "../lib/widgets.js";

const ALREADY_SENT = "These arguments were already sent, so nothing more ran.";
const STILL_UNKNOWN = "Your last call may have arrived. No other is sent until the service has said whether it did.";

export class Submissions {
  #tool;
  #outlet;
  #newSignal;
  /** The arguments with their secrets, by key. They last only as long as this page. */
  #wholeTexts = new Map();
  /** Whether the service has yet to say anything of the latest submission. */
  #isUnheardOf = false;
  /** Whether calls that it made wait for a person, as those of a script may. */
  #waitsInside = false;
  #hint = h("div");

  /** It shows the latest submission in `outlet`, until `signal` aborts. */
  constructor(tool, outlet, signal) {
    this.#tool = tool;
    this.#outlet = outlet;
    this.#newSignal = signalSource(signal);
    const latest = this.#all.at(-1);
    if (latest && latest.state !== "refused") this.#find(latest, "Looking up your last call…");
  }

  /** Every submission of this tab, the latest last. */
  get #all() {
    return session.recall(`submissions ${this.#tool.name}`) ?? [];
  }

  set #all(submissions) {
    session.remember(`submissions ${this.#tool.name}`, submissions);
  }

  /** Sends the arguments in `text`, unless they have been sent before. It then shows what came of that. */
  async submit(text) {
    const earlier = this.#all.findLast((submission) => this.#isSame(submission, text));
    const isLatest = earlier && earlier.key === this.#all.at(-1).key;
    if (this.#isUnheardOf && !isLatest) return fill(this.#hint, warning(STILL_UNKNOWN));
    if (!earlier) return this.#send(randomId(), text);
    if (earlier.state !== "arrived") return this.#send(earlier.key, text);
    this.#wholeTexts.set(earlier.key, text);
    this.#remember(earlier);
    this.#find(earlier, "Looking up that call…");
    fill(this.#hint, warning(ALREADY_SENT));
  }

  /** Once the page has forgotten a secret, the other arguments decide. In doubt it is the same call. */
  #isSame({ key, text: stored }, text) {
    if (this.#wholeTexts.has(key)) return canonical(this.#wholeTexts.get(key)) === canonical(text);
    return canonical(stored) === canonical(withoutSecrets(text, this.#tool.parameters));
  }

  async #send(key, text) {
    const unanswered = this.#all.find((each) => each.key === key && each.state === "sent");
    const stored = withoutSecrets(text, this.#tool.parameters);
    const isWhole = canonical(stored) === canonical(text);
    const submission = unanswered ?? { key, text: stored, isWhole, sentAt: Date.now() / 1000, state: "sent" };
    this.#wholeTexts.set(key, text);
    this.#remember(submission);
    this.#isUnheardOf = true;
    const signal = this.#show(working("Running…"));

    const request = { name: this.#tool.name, arguments: text };
    let answer;
    try {
      answer = await post("v1/tools/execute", request, key);
    } catch (error) {
      if (signal.aborted) return;
      if (!isAnswer(error)) return this.#find(submission, "The connection was lost. Finding out what happened…");
      // Under another login nothing can be looked up. This request did not arrive, but an earlier one may have.
      if (isWrongCaller(error)) return this.#refuse(submission, error, Boolean(unanswered));
      return this.#find(submission, "Running…", error);
    } finally {
      announceChange();
    }
    this.#mark(submission, "arrived");
    if (signal.aborted) return;
    this.#waitsInside = Boolean(answer.pending?.some((call) => call.call_key !== answer.key));
    if (answer.status === "pending") return this.#find(submission, "Running…");
    this.#show(resultCard(answer), this.#againControl(submission));
  }

  /** Asks the journal what came of a submission. The promise is for the first look; it may keep looking after that. */
  #find(submission, words, refusal) {
    this.#isUnheardOf = submission.state === "sent";
    const signal = this.#show(working(words));
    const missing = this.#missingCard(submission);
    const look = async () => {
      const { calls } = await get(url`v1/calls?idempotency_key=${submission.key}`, signal);
      this.#isUnheardOf = false;
      if (calls.length) this.#follow(submission, await get(url`v1/calls/${calls[0].key}`, signal));
      else if (refusal) this.#refuse(submission, refusal, refusal.body.outcome_unknown);
      else if (!missing.isConnected) fill(this.#outlet, this.#hint, missing);
      // One that has had no answer may still be on its way.
      return submission.state !== "sent" || refusal;
    };
    return new Promise((looked) => {
      const failed = (error) => this.#show(failure(error));
      poll(() => look().finally(looked), signal, { whileHidden: true }).catch(failed);
    });
  }

  #follow(submission, call) {
    const hint = [...this.#hint.children];
    this.#mark(submission, "arrived");
    const next = h("div", call.outcome.status === "running" && this.#waitsInside && toInbox());
    const card = new CallCard(this.#show(), (latest) => isOpen(latest) || fill(next, this.#againControl(submission)));
    fill(this.#hint, hint);
    this.#outlet.append(card.element, next);
    card.showCall(call);
    card.follow();
  }

  #refuse(submission, refusal, mayHaveRun) {
    this.#mark(submission, mayHaveRun ? "sent" : "refused");
    this.#show(failure(refusal));
  }

  /** The journal has no record. That means "it never arrived" only if no pruning can have come in between. */
  #missingCard(submission) {
    const when = moment(submission.sentAt);
    const values = argumentList(parseOrKeep(submission.text));
    if (submission.state === "arrived") {
      const words = ["This call reached the service at ", when, ", but its record has since been removed."];
      return h("section.card", warning(words), values, this.#againControl(submission));
    }
    const text = this.#wholeText(submission);
    const words = [
      "The service has no record of this call. It did not arrive, unless the journal has been pruned since ",
      when,
      text ? "." : ". To send it again, fill in its secrets and press Run.",
    ];
    const send = text && button("Send it again", () => this.#send(submission.key, text));
    return h("section.card", warning(words), values, h("div.actions", send));
  }

  #againControl(submission) {
    const text = this.#wholeText(submission);
    if (text === null) return null;
    const question = `Run ${this.#tool.name} again, with the same arguments?`;
    const about = [
      h("p", "This is a new call. If the first one took effect, so will this."),
      argumentList(parseOrKeep(submission.text)),
    ];
    const problem = h("div");
    const again = button("Run again…", async () => {
      if (await confirmed(question, "Run again", about)) attempt(again, problem, () => this.#send(randomId(), text));
    });
    return h("div.stack", h("div.actions", again), problem);
  }

  /** Gives the arguments as they were sent, or null if the page has forgotten their secrets. */
  #wholeText({ key, text, isWhole }) {
    return this.#wholeTexts.get(key) ?? (isWhole ? text : null);
  }

  /** Notes what the service has said of a submission. */
  #mark(submission, state) {
    submission.state = state;
    this.#isUnheardOf = false;
    this.#all = this.#all.map((each) => (each.key === submission.key ? submission : each));
  }

  /** Stores a submission as the latest. */
  #remember(submission) {
    this.#all = [...this.#all.filter((each) => each.key !== submission.key), submission];
  }

  /** Replaces what is shown, and gives a signal for when it is replaced in turn. */
  #show(...content) {
    fill(this.#outlet, fill(this.#hint), content);
    return this.#newSignal();
  }
}

const toInbox = () =>
  warning("Calls that it makes wait for a person, in ", h("a", { href: "#/inbox" }, "the inbox"), ".");
