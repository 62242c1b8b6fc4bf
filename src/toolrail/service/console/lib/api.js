// Talking to the service.

import { parse } from "./json.js";
import { session } from "./session.js";

/** An answer with an error's status. */
export class Refusal extends Error {
  constructor(status, body) {
    super(body.detail);
    Object.assign(this, { status, body });
  }
}

/** Whether the same request may fare better later. */
export const isPassing = (error) => !(error instanceof Refusal) || error.status === 429 || error.status >= 500;

/** Whether the service itself answered. If not, nobody knows what came of the request. */
export const isAnswer = (error) => Boolean(error.body?.type);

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
  const reader = (await send(path, options)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read().catch(unanswered)).done;) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield parse(line.slice("data: ".length));
  }
}

/** Saves an answer as a file. A plain link could not send the key. */
export async function download(path, name) {
  const href = URL.createObjectURL(await (await send(path, {})).blob().catch(unanswered));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const read = async (path, options) => parse(await (await send(path, options)).text().catch(unanswered));

async function send(path, { body, idempotencyKey, ...options }) {
  const headers = { "Content-Type": "application/json" };
  if (session.key) headers.Authorization = `Bearer ${session.key}`;
  if (idempotencyKey) headers["Idempotency-Key"] = idempotencyKey;
  const request = { ...options, headers, body: JSON.stringify(body), redirect: "manual" };
  const response = await fetch(path, request).catch(unanswered);
  if (response.ok) return response;
  // A proxy whose login has lapsed redirects. Loading the page again leads to its login, or to ours.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  if (status === 401 && session.me) location.reload();
  const stranger = { detail: `The service answered ${status}.` };
  throw new Refusal(status, {
    ...stranger,
    ...(await response
      .text()
      .then(parse)
      .catch(() => null)),
  });
}

function unanswered(cause) {
  throw new Error("The service did not answer.", { cause });
}
