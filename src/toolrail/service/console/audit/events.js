// The audit's events, in words.

import { changes } from "../calls/history.js";
import { badge, wordFor } from "../lib/status.js";

/** Each type, and what it is called where that differs. */
export const EVENTS = {
  requested: "asked for approval",
  voted: "approved, more needed",
  approved: null,
  edited: null,
  denied: null,
  expired: null,
  started: null,
  deferred: "waits for a result",
  answered: null,
  succeeded: null,
  failed: null,
  refused: null,
  skipped: "skipped as a repeat",
  unknown: null,
  withheld: "result withheld",
  settled: null,
  withdrawn: null,
  read: null,
  revoked: "standing approval taken back",
  disabled: "switched off",
  enabled: "switched on",
  run_cancelled: null,
  run_resumed: null,
  erased: null,
  pruned: null,
};

export const eventWord = (type) => EVENTS[type] ?? wordFor(type);

export const eventBadge = ({ type }) => badge(type === "voted" ? "approved" : type, eventWord(type));

/** What an event says besides its type: a reason, an error, an edit. */
export function remark({ details, arguments: values }) {
  if (details.events) return `${details.events} events`;
  if (details.erased) return "Its content has been erased";
  if (details.before) return changes(details.before, values);
  if (details.standing) return "Also for the tool's later calls";
  if (details.under) return "In advance, by a standing approval";
  if (details.happened) return "It happened";
  if (details.happened === false) return details.run ? "It did not happen, and is to run" : "It did not happen";
  return details.reason || details.message || details.note || "";
}
