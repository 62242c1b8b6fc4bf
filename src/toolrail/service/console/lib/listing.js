// Lists of records with filters. The filters are in the address, so they survive Back, a reload and a shared link.

import { attempt, button, form } from "./actions.js";
import { get, query } from "./api.js";
import { fill, h } from "./dom.js";
import { wordFor } from "./status.js";
import { debounced, signalSource } from "./timing.js";
import { empty, failure, tableParts, tableRow } from "./widgets.js";

// A filter is `{label, control, encode}`. `encode` turns the control's value into the API's.

export const searchFilter = (placeholder) => ({
  label: "Search",
  control: h("input", { type: "search", placeholder, maxlength: 200 }),
});

export const textFilter = (label) => ({ label, control: h("input", { placeholder: "Any" }) });

export function choiceFilter(label, values, word = wordFor) {
  const options = values.map((value) => h("option", { value }, word(value)));
  return { label, control: h("select", h("option", { value: "" }, "Any"), options) };
}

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

export const noMatches = () => empty("Nothing matches", "Try fewer filters.");

/** A row of filters, which starts from the address and keeps it up to date. */
export class FilterBar {
  #filters;

  /** `filters` are by the names of the API's parameters. It calls `onChange` once typing has paused. */
  constructor(filters, route, onChange) {
    this.#filters = Object.entries(filters);
    for (const [name, { control }] of this.#filters) control.value = route.query.get(name) ?? "";
    const fields = this.#filters.map(([, { label, control }]) => h("label.field", h("span.label", label), control));
    const changeSoon = debounced(() => route.signal.aborted || onChange());
    this.element = form("form.filters", changeSoon, fields);
    this.element.oninput = () => {
      route.replace(`#/${route.name}?${query(this.typed)}`);
      changeSoon();
    };
  }

  /** The values as they stand in the controls and in the address. */
  get typed() {
    return Object.fromEntries(this.#filters.map(([name, { control }]) => [name, control.value.trim()]));
  }

  /** The values as the API takes them. */
  get asked() {
    const { typed } = this;
    const encoded = ([name, { encode = String }]) => [name, typed[name] && encode(typed[name])];
    return Object.fromEntries(this.#filters.map(encoded));
  }

  get isSet() {
    return Object.values(this.typed).some(Boolean);
  }
}

/**
 * Lists the `field` of the pages at `path`. `columns` maps each title to what draws its cell, and `fixed` joins the
 * filters. It gives the element and its `FilterBar`.
 */
export async function listing({ path, field, filters, fixed, columns: cells, nothing }, route) {
  const columns = Object.entries(cells).map(([title, draw]) => ({ title, draw }));
  const [head, rows] = tableParts(columns, []);
  const table = h("div.card.table", h("table.records", head, rows));
  const outlet = h("div");
  const more = button("Show older", () => attempt(more, outlet, () => load(nextPage)), "more");
  const bar = new FilterBar(filters, route, load);
  const newSignal = signalSource(route.signal);
  let nextPage = null;

  /** Adds the page that follows `after`. Without that, it starts the list anew. */
  async function load(after) {
    const signal = newSignal();
    try {
      const page = await get(`${path}?${query({ ...bar.asked, ...fixed, after })}`, signal);
      if (!after) fill(rows);
      rows.append(...page[field].map((record) => tableRow(columns, record)));
      route.keep({ rows: rows.children.length });
      nextPage = page.next;
      table.hidden = !rows.children.length;
      fill(outlet, table.hidden && (bar.isSet ? noMatches() : nothing));
    } catch (error) {
      if (signal.aborted) return;
      nextPage = after;
      if (!after) table.hidden = true; // The old rows do not match the new filters.
      fill(outlet, failure(error));
    }
    more.hidden = !nextPage;
  }

  // Back comes to a list that is as long as it was.
  const wanted = route.kept.rows ?? 0;
  await load();
  while (nextPage && rows.children.length < wanted && !outlet.hasChildNodes() && !route.signal.aborted)
    await load(nextPage);
  return { element: h("div.stack", bar.element, table, outlet, more), bar };
}
