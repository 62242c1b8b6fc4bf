// A call that waits for a person: to approve or deny it, or to say what came of it.

import { post, session, url } from "./api.js";
import { fill, h } from "./dom.js";
import { argumentList, attempt, badge, moment } from "./widgets.js";

const KINDS = {
  approval: {
    title: "Needs approval",
    pastTitle: "Needed approval",
    note: "Reason, if you deny it",
    actions: [
      { label: "Deny", verb: "deny", word: "denied", body: (reason) => ({ reason }) },
      { label: "Approve", verb: "approve", word: "approved", isPrimary: true },
    ],
  },
  outcome: {
    title: "Outcome unknown",
    pastTitle: "Outcome was unknown",
    about: "It started, and may or may not have taken effect. Check before you answer.",
    note: "Its result, if it happened",
    actions: [
      { label: "It did not happen: run it", verb: "settle", word: "settled", body: () => ({ happened: false }) },
      {
        label: "It happened",
        verb: "settle",
        word: "settled",
        body: (text) => ({ happened: true, output: text || null }),
      },
    ],
  },
};

/** `close()` says that the call waits no more. */
export function decision(call) {
  const kind = KINDS[call.waits_for];
  const note = h("input", { placeholder: kind.note, "aria-label": kind.note, maxlength: 2000 });
  const [title, outlet] = [h("h2", kind.title), h("div")];
  const controls = h("fieldset.actions", note, kind.actions.map(button));
  const footer = h("footer", { tabindex: -1 });
  const origin = [
    call.caller && h("span", `for ${call.caller}`),
    call.created && moment(call.created),
    call.created && call.run_id && mayRead(call) && h("a", { href: url`#/runs/${call.run_id}` }, "Open run"),
  ];
  const element = h(
    "section.card.decision",
    { "aria-label": `${kind.title}: ${call.name}` },
    h("header", h("div.row", title, h("code", call.name)), h("small.row.muted", origin)),
    kind.about && h("p", kind.about),
    argumentList(call.arguments),
    fill(footer, session.mayDecide(call.name) ? controls : h("p.muted", "Waiting for somebody who may decide.")),
    outlet,
  );

  function button({ label, verb, word, body, isPrimary }) {
    async function decide() {
      await post(url`v1/calls/${call.key}/${verb}`, body && JSON.stringify(body(note.value)));
      conclude(badge(word), h("span.muted", `by ${session.me.name}`));
      footer.focus({ preventScroll: true });
      dispatchEvent(new Event("pendingchange"));
    }
    // The second click of a double click may land on another call's button.
    const onclick = (event) => event.detail < 2 && attempt(controls, outlet, decide);
    return h(isPrimary ? "button.primary" : "button", { onclick }, label);
  }

  function conclude(...words) {
    element.classList.add("closed");
    fill(title, kind.pastTitle);
    fill(footer, words);
  }

  return { element, close: () => element.matches(".closed") || conclude(h("span.muted", "No longer waiting")) };
}

const mayRead = (call) => session.me.admin || call.caller === session.me.name;

/** Keeps one card for each call that waits, and closes those of the others. */
export function decisions(add) {
  const open = new Map();
  return (pending) => {
    const waiting = new Map(pending.map((call) => [`${call.waits_for} ${call.key}`, call]));
    for (const [id, card] of open) {
      if (!waiting.has(id)) {
        card.close();
        open.delete(id);
      }
    }
    for (const [id, call] of waiting) {
      if (!open.has(id)) add(open.set(id, decision(call)).get(id).element);
    }
  };
}
