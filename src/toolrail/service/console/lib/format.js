// Times, counts and amounts, in words.

import { h } from "./dom.js";

const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

export function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 120) return `${Number(seconds).toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** A time, from epoch seconds or ISO 8601. It has its date unless it is today's. */
export function moment(when, { seconds = false, dated = false } = {}) {
  const date = new Date(typeof when === "string" ? when : when * 1000);
  const isBare = !dated && date.toDateString() === new Date().toDateString();
  const style = { dateStyle: isBare ? undefined : "medium", timeStyle: seconds ? "medium" : "short" };
  const title = date.toLocaleString([], { dateStyle: "full", timeStyle: "long" });
  return h("time", { datetime: date.toISOString(), title }, date.toLocaleString([], style));
}

/** "in 3 hours", rounded down so that it never promises more time than there is. */
export function fromNow(when) {
  const left = when - Date.now() / 1000;
  const [unit, size] = UNITS.find(([, size]) => left >= 2 * size) ?? UNITS.at(-1);
  return left < size ? "within a minute" : `in ${counted(Math.floor(left / size), unit)}`;
}

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** A decimal string with its thousands grouped. Its digits stay as they came. */
export const amount = (text) => text.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

/** The exact sum of decimal strings. */
export function sum(texts) {
  const parts = texts.map((text) => text.split("."));
  const places = parts.reduce((most, [, fraction = ""]) => Math.max(most, fraction.length), 0);
  const total = parts.reduce((total, [whole, fraction = ""]) => total + BigInt(whole + fraction.padEnd(places, 0)), 0n);
  const digits = String(total).padStart(places + 1, 0);
  return places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits;
}

export const listed = (names) => new Intl.ListFormat("en").format(names);
