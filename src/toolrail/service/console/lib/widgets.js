// Small pieces that the views share.

import { h, newId } from "./dom.js";
import { grouped, moment } from "./format.js";

export function failure(error) {
  const { type, request_id } = error.body ?? {};
  const facts = [error.status, type, request_id && `request ${request_id}`].filter(Boolean).join(" · ");
  return h("div.notice.bad", { role: "alert" }, h("p", error.message), facts && h("small", facts));
}

export const warning = (...words) => h("p.notice.warn", words);

export const working = (words) => h("p.working", { role: "status" }, words);

export const empty = (title, ...words) => h("div.empty", h("h2", title), h("p", words));

export const heading = (title, about, ...tools) =>
  h("header.heading", h("div", h("h1", title), about && h("p.muted", about)), tools);

export const labelled = (label, ...content) => h("div.labelled", h("span.label", label), content);

/** Labelled facts, side by side. Those with no content are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, content]) => content);
  const items = given.map(([label, content]) => h("div", h("dt.label", label), h("dd", content)));
  return items.length && h("dl.facts", items);
}

/** Who did what, and when, as a line of an `ol.history`. */
export const deed = (by, at, ...what) =>
  h("li", h("p", h("strong", by ?? "Somebody"), " ", what), h("small.muted", moment(at, { seconds: true })));

/** The head and the body of a table. A column is `{title, draw, kind}`, where `kind` is a class for its cells. */
export function tableParts(columns, records) {
  const titles = columns.map(({ title, kind }) => h("th", { class: kind }, title));
  const rows = records.map((record) => tableRow(columns, record));
  return [h("thead", h("tr", titles)), h("tbody", rows)];
}

export function tableRow(columns, record) {
  const cells = columns.map(({ title, draw, kind }) =>
    h("td", { class: kind, "data-title": typeof title === "string" && title }, draw(record)),
  );
  return h("tr", cells);
}

/** One of `names`. They are radio buttons, so the arrow keys work. */
export function choice(label, names, onChoose, chosen = names[0]) {
  const group = newId();
  const option = (name) =>
    h(
      "label",
      h("input", { type: "radio", name: group, checked: name === chosen, onclick: (event) => onChoose(name, event) }),
      name,
    );
  return h("div.choice", { role: "radiogroup", "aria-label": label }, names.map(option));
}

/** Links to the pages of one view. */
export function tabs(links, current) {
  const tab = ([name, href]) => h("a", { href, "aria-current": name === current && "page" }, name);
  return h("div.choice", Object.entries(links).map(tab));
}

/** "101 to 200 of 350", with buttons that call `onTurn` with another page, counted from 0. */
export function pager(page, size, total, onTurn) {
  if (!page && total <= size) return null;
  const first = page * size + 1;
  const last = Math.min(total, (page + 1) * size);
  return h(
    "div.row.pager",
    first <= last && h("span.muted", `${grouped(first)} to ${grouped(last)} of ${grouped(total)}`),
    h("button.small", { type: "button", disabled: !page, onclick: () => onTurn(page - 1) }, "Previous"),
    h("button.small", { type: "button", disabled: last >= total, onclick: () => onTurn(page + 1) }, "Next"),
  );
}

/** Goes back to the page that this one was opened from, as it was left. With none, it leads to the list at `href`. */
export function backLink(name, href) {
  const earlier = window.navigation?.entries()[navigation.currentEntry.index - 1];
  if (!earlier?.sameDocument) return h("a.back", { href }, `← ${name}`);
  const { hash } = new URL(earlier.url);
  function onclick(event) {
    event.preventDefault();
    history.back();
  }
  return h("a.back", { href: hash, onclick }, `← ${hash.split("?")[0] === href ? name : "Back"}`);
}
