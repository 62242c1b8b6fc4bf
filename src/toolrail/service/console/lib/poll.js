// Keeping what is shown up to date.

import { isPassing } from "./api.js";

const MIN_MILLISECONDS = 150;
const MAX_MILLISECONDS = 2000;
const changes = new EventTarget();
let changedAt = -Infinity;

/** Makes everything that polls look now, and often for a moment: what follows a decision comes soon. */
export function announceChange() {
  changedAt = performance.now();
  changes.dispatchEvent(new Event("change"));
}

/**
 * Calls `look` until it gives true, or `signal` aborts. It rides out outages, and throws any other failure.
 * `rest()` gives milliseconds to add between looks that cost the service much.
 */
export async function poll(look, signal, { whileHidden = false, rest = () => 0 } = {}) {
  while (!signal?.aborted) {
    try {
      if ((whileHidden || !document.hidden) && (await look())) return;
    } catch (error) {
      if (!isPassing(error)) throw error;
    }
    await pause(rest());
  }
}

function pause(extra) {
  const sinceChange = performance.now() - changedAt;
  const delay = extra + Math.min(MIN_MILLISECONDS + sinceChange, MAX_MILLISECONDS);
  return new Promise((resolve) => {
    const timer = setTimeout(wake, delay);
    changes.addEventListener("change", wake);
    function wake() {
      clearTimeout(timer);
      changes.removeEventListener("change", wake);
      resolve();
    }
  });
}

document.addEventListener("visibilitychange", announceChange);
