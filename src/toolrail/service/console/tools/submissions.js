// The writes of one tool's form. Each submission runs once, and its outcome is found again after a cut or a reload.
//
// A submission is `{key, text}`. The tab remembers it before it is sent, and it is only ever sent under that key.

import { CallCard } from "../calls/card.js";
import { resultCard } from "../calls/result.js";
import { attempt, button, confirmed } from "../lib/actions.js";
import { get, isAnswer, post, randomId, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { isSameJson, parseOrKeep } from "../lib/json.js";
import { announceChange, poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { isOpen } from "../lib/status.js";
import { argumentList } from "../lib/values.js";
import { failure, warning, working } from "../lib/widgets.js";

export class Submissions {
  #name;
  #outlet;
  #signal;
  #latest;
  /** Whether the service is known to have the latest submission. */
  #hasArrived = false;
  /** Whether calls that it made wait for a person, as those of a script may. */
  #waitsInside = false;
  #hint = h("div");
  #showing = new AbortController();

  /** It shows the latest submission in `outlet`, until `signal` aborts. */
  constructor(name, outlet, signal) {
    [this.#name, this.#outlet, this.#signal] = [name, outlet, signal];
    this.#latest = session.recall(`submission ${name}`);
    if (this.#latest && !this.#latest.wasRefused) this.#find("Looking up your last call…");
  }

  async submit(text) {
    const isSame = this.#latest && isSameJson(text, this.#latest.text);
    if (isSame && this.#hasArrived)
      fill(this.#hint, warning("These arguments were already sent, so nothing more ran."));
    else await this.#send({ key: isSame ? this.#latest.key : randomId(), text });
  }

  async #send(submission) {
    this.#remember(submission);
    this.#hasArrived = false;
    const signal = this.#show(working("Running…"));
    const request = { name: this.#name, arguments: submission.text };
    const answer = await post("v1/tools/execute", request, submission.key).catch((error) => error);
    announceChange();
    if (signal.aborted) return;
    this.#waitsInside = Boolean(answer.pending?.some((call) => call.call_key !== answer.key));
    if (answer instanceof Error && !isAnswer(answer))
      return this.#find("The connection was lost. Finding out what happened…");
    if (answer instanceof Error || answer.status === "pending")
      return this.#find("Running…", answer instanceof Error && answer);
    this.#hasArrived = true;
    this.#show(resultCard(answer), this.#again());
  }

  /** Asks the journal what came of it. The promise is for the first look; it keeps looking until there is a record. */
  #find(words, refusal) {
    const signal = this.#show(working(words));
    const [submission, missing] = [this.#latest, this.#missing()];
    const look = async () => {
      const [found] = (await get(url`v1/calls?idempotency_key=${submission.key}`, signal)).calls;
      if (found) this.#follow(await get(url`v1/calls/${found.key}`, signal));
      else if (refusal) this.#refuse(submission, refusal);
      else if (!missing.isConnected) fill(this.#outlet, missing); // It may still be on its way, so keep looking.
      return found || refusal;
    };
    return new Promise((looked) => {
      poll(() => look().finally(looked), signal, { whileHidden: true }).catch((error) => this.#show(failure(error)));
    });
  }

  #follow(call) {
    this.#hasArrived = true;
    const next = h("div", call.outcome.status === "running" && this.#waitsInside && toInbox());
    const card = new CallCard(this.#show(), (latest) => isOpen(latest) || fill(next, this.#again()));
    this.#outlet.append(card.element, next);
    card.showCall(call);
    card.follow();
  }

  #refuse(submission, refusal) {
    this.#remember({ ...submission, wasRefused: !refusal.body.outcome_unknown });
    this.#show(failure(refusal));
  }

  #missing() {
    const send = button("Send it again", () => this.#send(this.#latest));
    const words = "The service has no record of this call. It is safe to send it again: it cannot run twice.";
    return h("section.card", warning(words), argumentList(parseOrKeep(this.#latest.text)), h("div.actions", send));
  }

  #again() {
    const [{ text }, problem] = [this.#latest, h("div")];
    const about = [
      h("p", "This is a new call. If the first one took effect, so will this."),
      argumentList(parseOrKeep(text)),
    ];
    const again = button("Run again…", async () => {
      const isMeant = await confirmed(`Run ${this.#name} again, with the same arguments?`, "Run again", about);
      if (isMeant) attempt(again, problem, () => this.#send({ key: randomId(), text }));
    });
    return h("div.stack", h("div.actions", again), problem);
  }

  #remember(submission) {
    session.remember(`submission ${this.#name}`, submission);
    this.#latest = submission;
  }

  /** Replaces what is shown, and gives a signal for when it is replaced in turn. */
  #show(...content) {
    this.#showing.abort();
    this.#showing = new AbortController();
    fill(this.#outlet, fill(this.#hint), content);
    return AbortSignal.any([this.#signal, this.#showing.signal]);
  }
}

const toInbox = () =>
  warning("Calls that it makes wait for a person, in ", h("a", { href: "#/inbox" }, "the inbox"), ".");
