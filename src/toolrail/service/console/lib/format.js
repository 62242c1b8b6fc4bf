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
  return left < 60 ? "within a minute" : `in ${span(left)}`;
}

/** "3 hours", rounded down. */
export function span(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? UNITS.at(-1);
  return seconds < size ? "under a minute" : counted(Math.floor(seconds / size), unit);
}

export const megabytes = (bytes) => `${(bytes / 1e6).toLocaleString("en", { maximumSignificantDigits: 3 })} MB`;

export const grouped = (count) => count.toLocaleString("en");

export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A decimal string with its thousands grouped. Its digits stay as they came. */
export const amount = (text) => text.replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));

/** Subtracts decimal strings from `whole`, exactly. The result has a sign if it is below zero. */
export function subtract(whole, parts) {
  const numbers = [whole, ...parts].map((text) => text.split("."));
  const places = numbers.reduce((most, [, fraction = ""]) => Math.max(most, fraction.length), 0);
  const scaled = numbers.map(([integer, fraction = ""]) => BigInt(integer + fraction.padEnd(places, "0")));
  const rest = scaled.reduce((rest, part) => rest - part);
  const digits = String(rest < 0n ? -rest : rest).padStart(places + 1, "0");
  const sign = rest < 0n ? "-" : "";
  return sign + (places ? `${digits.slice(0, -places)}.${digits.slice(-places)}` : digits);
}

/** Whether one decimal string is more than another, exactly. */
export const exceeds = (one, other) => subtract(other, [one]).startsWith("-");

export const listed = (names) => new Intl.ListFormat("en").format(names);

export const capitalised = (words) => words[0].toUpperCase() + words.slice(1);
