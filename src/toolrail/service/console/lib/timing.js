// Of work that is started again and again, such as a search, only the latest may count.

const TYPING_MILLISECONDS = 150;

/** Gives a function that makes a new signal, and aborts the one before it. Each also aborts with `parent`. */
export function signalSource(parent) {
  let latest = new AbortController();
  return () => {
    latest.abort();
    latest = new AbortController();
    return parent ? AbortSignal.any([parent, latest.signal]) : latest.signal;
  };
}

/** Gives a function that calls `work` once typing has paused. Its `cancel` drops a call that is still to come. */
export function debounced(work) {
  let timer;
  const cancel = () => clearTimeout(timer);
  function schedule() {
    cancel();
    timer = setTimeout(work, TYPING_MILLISECONDS);
  }
  return Object.assign(schedule, { cancel });
}
