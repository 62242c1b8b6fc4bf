// A table of records with filters. The filters are in the address, so they survive Back, a reload and a shared link.

import { attempt, form } from "./actions.js";
import { get, query } from "./api.js";
import { fill, h } from "./dom.js";
import { wordFor } from "./status.js";
import { empty, failure } from "./widgets.js";

const TYPING_MILLISECONDS = 200;

// A filter is `{label, control, encode}`. `encode` turns the control's value into the API's.
export const searchFilter = (placeholder) => ({
  label: "Search",
  control: h("input", { type: "search", placeholder, maxlength: 200 }),
});
export const textFilter = (label) => ({ label, control: h("input", { placeholder: "Any" }) });
export const choiceFilter = (label, values, word = wordFor) => ({
  label,
  control: h(
    "select",
    h("option", { value: "" }, "Any"),
    values.map((value) => h("option", { value }, word(value))),
  ),
});

/** Whole days in the reader's time zone, the last one included. */
export const dateFilters = () => ({ since: dayFilter("From", 0), until: dayFilter("To", 1) });

function dayFilter(label, daysLater) {
  function encode(day) {
    const midnight = new Date(`${day}T00:00`);
    midnight.setDate(midnight.getDate() + daysLater);
    return midnight.toISOString();
  }
  return { label, encode, control: h("input", { type: "date", max: "9998-12-31" }) };
}

/**
 * Lists the `field` of the pages at `path`. `columns` maps each title to what draws its cell, and `fixed` joins the filters.
 * Gives the element, and `asked()` for the filters as the API takes them.
 */
export async function listing({ path, field, filters, fixed, columns, nothing }, route) {
  const entries = Object.entries(filters);
  const rows = h("tbody");
  const table = h(
    "div.card.table",
    h(
      "table.records",
      h(
        "thead",
        h(
          "tr",
          Object.keys(columns).map((title) => h("th", title)),
        ),
      ),
      rows,
    ),
  );
  const outlet = h("div");
  const more = h("button.more", { onclick: () => attempt(more, outlet, () => load(following)) }, "Show older");
  let following, loading, typing;

  const values = (convert) =>
    Object.fromEntries(entries.map(([name, filter]) => [name, convert(filter.control.value.trim(), filter)]));
  const asked = () => values((value, { encode = String }) => value && encode(value));
  const row = (record) =>
    h(
      "tr",
      Object.values(columns).map((cell) => h("td", cell(record))),
    );

  async function load(after) {
    loading?.abort();
    const signal = AbortSignal.any([route.signal, (loading = new AbortController()).signal]);
    try {
      const page = await get(`${path}?${query({ ...asked(), ...fixed, after })}`, signal);
      const isFiltered = Object.values(asked()).some(Boolean);
      if (!after) fill(rows);
      rows.append(...page[field].map(row));
      following = page.next;
      [table.hidden, more.hidden] = [!rows.children.length, !following];
      fill(outlet, table.hidden && (isFiltered ? empty("Nothing matches", "Try fewer filters.") : nothing));
    } catch (error) {
      if (signal.aborted) return;
      if (!after) table.hidden = more.hidden = true; // The old rows do not match the new filters.
      fill(outlet, failure(error));
    }
  }

  for (const [name, { control }] of entries) control.value = route.query.get(name) ?? "";
  const bar = form(
    "form.filters",
    load,
    entries.map(([, { label, control }]) => h("label.field", h("span.label", label), control)),
  );
  bar.oninput = () => {
    route.replace(`#/${route.name}?${query(values((value) => value))}`);
    clearTimeout(typing);
    typing = setTimeout(load, TYPING_MILLISECONDS);
  };
  await load();
  return { element: h("div.stack", bar, table, outlet, more), asked };
}
