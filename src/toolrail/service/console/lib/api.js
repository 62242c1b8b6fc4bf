// Talking to the service.

import { parse } from "./json.js";
import { session } from "./session.js";

/** An answer with an error's status. */
export class Refusal extends Error {
  constructor(status, body) {
    super(body.summary ?? body.detail); // `detail` may go on with advice for a model.
    this.status = status;
    this.body = body;
  }
}

/** Whether the same request may fare better later. */
export const isPassing = (error) => !(error instanceof Refusal) || error.status === 429 || error.status >= 500;

/** Whether the service itself answered. If not, nobody knows what came of the request. */
export const isAnswer = (error) => Boolean(error.body?.type);

/** Whether the browser is now signed in as somebody other than the person that this page shows. */
export const isWrongCaller = (error) => error.body?.type === "wrong_caller";

/** A tag for addresses: what is put in stays one segment, or one value. */
export const url = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** A query string, without the values that are empty. */
export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

/** A new idempotency key or id. `crypto.randomUUID` is missing on plain HTTP. */
export function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const get = (path, signal) => read(path, { signal });

export const post = (path, body, idempotencyKey) => read(path, { method: "POST", body, idempotencyKey });

/** Server-sent events. `EventSource` can send neither a key nor a body. */
export async function* events(path, options) {
  const response = await send(path, options);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { done, value } = await reader.read().catch(unanswered);
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice("data: ".length));
  }
}

export async function getBlob(path) {
  const response = await send(path, {});
  return response.blob().catch(unanswered);
}

/** Saves an answer as a file. A plain link could not send the key. */
export async function download(path, name) {
  const href = URL.createObjectURL(await getBlob(path));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

async function read(path, options) {
  const response = await send(path, options);
  return parse(await response.text().catch(unanswered));
}

async function send(path, { body, idempotencyKey, ...options }) {
  const headers = { "Content-Type": "application/json" };
  if (session.key) headers.Authorization = `Bearer ${session.key}`;
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  // Windows share a cookie, so it may name somebody else by now. The service then refuses the request.
  if (session.me) headers["Toolrail-Caller"] = encodeURIComponent(JSON.stringify([session.me.name, session.me.tenant]));
  const request = { ...options, headers, body: JSON.stringify(body), redirect: "manual" };
  const response = await fetch(path, request).catch(unanswered);
  if (response.ok) return response;
  // A proxy whose login has lapsed redirects. Loading the page again leads to its login, or to ours.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  if (status === 401 && session.me) location.reload();
  const problem = await response
    .text()
    .then(parse)
    .catch(() => null);
  throw new Refusal(status, { detail: `The service answered ${status}.`, ...problem });
}

function unanswered(cause) {
  throw new Error("The service did not answer.", { cause });
}
