// Talking to the service. The key lasts as long as the tab.

import { parse } from "./json.js";

const SLOT = `toolrail.key:${location.pathname}`;

export const session = {
  /** The answer of /v1/me. */
  me: null,
  get key() {
    return sessionStorage.getItem(SLOT);
  },
  set key(key) {
    if (key) sessionStorage.setItem(SLOT, key);
    else sessionStorage.removeItem(SLOT);
  },
  mayDecide(tool) {
    return this.me.approve === true || (this.me.approve || []).includes(tool);
  },
};

export class Refusal extends Error {
  constructor(status, body) {
    super(body.detail);
    Object.assign(this, { status, body });
  }
}

/** A tag for addresses: what is put in stays one segment, or one value. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export const get = async (path, signal) => parse(await (await send(path, { signal })).text());

/** `body` is JSON text already, so that what a person typed goes on as it is. */
export const post = async (path, body) => parse(await (await send(path, { method: "POST", body })).text());

/** Server-sent events. `EventSource` can send neither a key nor a body. */
export async function* events(path, options) {
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice("data: ".length));
  }
}

export const sleep = (milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));

/** Whether the same request may fare better later. */
export const isPassing = (error) => !(error instanceof Refusal) || error.status === 429 || error.status >= 500;

async function send(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (session.key) headers.Authorization = `Bearer ${session.key}`;
  const response = await fetch(path, { ...options, headers }).catch((cause) => {
    throw new Error("The service did not answer.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401 && session.me) location.reload(); // The key has been withdrawn: ask for another.
  const body = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  throw new Refusal(response.status, body);
}
