// Small pieces that the views share.

import { fill, h, newId } from "./dom.js";
import { isObject, show } from "./json.js";

const TONES = {
  good: ["read", "ok", "completed", "approved", "settled", "done"],
  warn: ["write", "paused", "waiting", "warning", "repaired", "needs approval", "may need approval", "unknown"],
  busy: ["running", "idempotent"],
  bad: ["error", "failed", "denied"],
};
const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/i;
const MAX_COLOURED = 50_000;

export function badge(word) {
  const tone = Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
  return h(`span.badge.${tone}`, word.replaceAll("_", " "));
}

/** A string as it is, and anything else as coloured JSON. */
export function code(value) {
  return h("pre.code", { tabindex: 0 }, typeof value === "string" ? value : coloured(show(value, 2)));
}

/** A call's arguments, a row each. */
export function argumentList(values) {
  if (!isObject(values)) return code(values);
  const rows = Object.entries(values).map(([name, value]) => [
    h("dt", show(name).slice(1, -1)),
    h("dd", coloured(show(value, 2))),
  ]);
  return rows.length ? h("dl.arguments", rows) : h("p.muted", "No arguments");
}

function coloured(text) {
  if (text.length > MAX_COLOURED) return text;
  const kind = (token) => (token.endsWith(":") ? "name" : token.startsWith('"') ? "string" : "literal");
  return text.split(TOKEN).map((piece, index) => (index % 2 ? h(`span.${kind(piece)}`, piece) : piece));
}

export function failure(error) {
  const { type, request_id } = error.body ?? {};
  const facts = [error.status, type, request_id && `request ${request_id}`].filter(Boolean).join(" · ");
  return h("div.notice.bad", { role: "alert" }, h("p", error.message), facts && h("small", facts));
}

export const empty = (title, ...words) => h("div.empty", h("h2", title), h("p", words));

export const heading = (title, about, ...tools) =>
  h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), tools);

export const labelled = (label, ...content) => h("div.labelled", h("span.label", label), content);

/** One of `names`. They are radio buttons, so the arrow keys work. */
export function choice(label, names, onChoose) {
  const group = newId();
  const option = (name, index) =>
    h("label", h("input", { type: "radio", name: group, checked: !index, onchange: () => onChoose(name) }), name);
  return h("div.choice", { role: "radiogroup", "aria-label": label }, names.map(option));
}

/** Does `work` with `control` switched off, and shows in `outlet` why it failed. */
export async function attempt(control, outlet, work) {
  const focused = document.activeElement;
  control.disabled = true;
  fill(outlet);
  try {
    await work();
  } catch (error) {
    fill(outlet, failure(error));
  } finally {
    control.disabled = false;
    if (document.activeElement === document.body) focused.focus();
  }
}

export function duration(seconds) {
  return seconds < 1 ? `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms` : `${seconds.toFixed(1)} s`;
}

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const isToday = date.toDateString() === new Date().toDateString();
  const text = date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, text);
}
