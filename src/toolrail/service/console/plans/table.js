// The calls of a plan, to search and to tick, and then with what came of each. A search changes no tick.

import { url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { listed } from "../lib/format.js";
import { isNumber, show, visible } from "../lib/json.js";
import { session } from "../lib/session.js";
import { badge } from "../lib/status.js";
import { argumentLine, coloured, markedIf, nameOf } from "../lib/values.js";
import { pager, tableParts } from "../lib/widgets.js";

const PAGE_SIZE = 100;
const MAX_COLUMNS = 4;

export class PlanTable {
  #review;
  #onTick;
  /** Where the tab remembers the page and the search, for the way back from a call. */
  #slot;
  #page;
  #drawn;
  #search = h("input", { type: "search", placeholder: "Search the calls", "aria-label": "Search the calls" });
  #all = h("input", { type: "checkbox", "aria-label": "All that match" });
  #count = h("small.muted");
  #table = h("table");
  #rows = h("div.rows", this.#table);
  #pager = h("div");
  element = h("div.stack.calls", { hidden: true }, h("div.finder", this.#search, this.#count), this.#rows, this.#pager);

  constructor(planKey, review, onTick) {
    this.#review = review;
    this.#onTick = onTick;
    this.#slot = `table ${planKey}`;
    const { page, search } = session.recall(this.#slot) ?? { page: 0, search: "" };
    this.#page = page;
    this.#search.value = search;
    this.#search.oninput = () => this.#turn(0);
    this.#all.onchange = () => {
      this.#tick(this.#matches(review.tickable), this.#all.checked);
      this.#drawRows();
    };
  }

  /** Shows the review's calls, if they have changed. */
  draw() {
    const drawn = JSON.stringify(this.#review.calls);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.element.hidden = false;
    this.#drawRows();
  }

  #matches(calls) {
    const words = this.#search.value.toLowerCase().split(/\s+/);
    return calls.filter((call) => {
      const text = [call.name, call.summary, call.note, call.outcome?.status, show(call.arguments)].join(" ");
      return words.every((word) => text.toLowerCase().includes(word));
    });
  }

  #tick(calls, isTicked) {
    this.#review.tick(calls, isTicked);
    this.#drawCount();
    this.#onTick();
  }

  #turn(page) {
    this.#page = page;
    session.remember(this.#slot, { page, search: this.#search.value });
    this.#drawRows();
    this.#rows.scrollTop = 0;
  }

  #drawRows() {
    const { calls } = this.#review;
    const matches = this.#matches(calls);
    const lastPage = Math.max(0, Math.ceil(matches.length / PAGE_SIZE) - 1);
    const page = Math.min(this.#page, lastPage);
    const columns = [
      this.#boxColumn(),
      { title: "Call", kind: "summary", draw: described },
      ...argumentColumns(calls),
      calls.some((call) => call.outcome) && { title: "Outcome", kind: "ending", draw: outcomeOf },
    ];
    fill(this.#table, tableParts(columns.filter(Boolean), matches.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE)));
    const turn = (to) => this.#turn(to);
    fill(this.#pager, pager(page, PAGE_SIZE, matches.length, turn));
    this.#drawCount();
  }

  #boxColumn() {
    const tickable = new Set(this.#review.tickable);
    const box = (call) => {
      const name = call.summary || `${call.name} ${show(call.arguments)}`;
      const onchange = (event) => this.#tick([call], event.target.checked);
      return h("input", { type: "checkbox", checked: this.#review.isTicked(call), "aria-label": name, onchange });
    };
    // The label fills the cell, so a finger need not hit the box itself.
    const draw = (call) => tickable.has(call) && h("label", box(call));
    return tickable.size && { title: h("label", this.#all), kind: "box", draw };
  }

  #drawCount() {
    const { calls, tickable, ticked } = this.#review;
    const ticks = new Set(this.#matches(tickable).map((call) => this.#review.isTicked(call)));
    this.#all.hidden = !ticks.size;
    this.#all.checked = !ticks.has(false);
    this.#all.indeterminate = ticks.size > 1;
    const found = this.#matches(calls).length;
    const parts = [
      found < calls.length && `${found} found`,
      tickable.length && `${ticked.length} of ${tickable.length} ticked`,
    ];
    fill(this.#count, parts.filter(Boolean).join(" · "));
  }
}

/** A column for each argument where a few are enough, so that amounts line up. */
function argumentColumns(calls) {
  const names = [...new Set(calls.flatMap((call) => Object.keys(call.arguments)))];
  if (names.length > MAX_COLUMNS) return [{ title: "Arguments", draw: (call) => argumentLine(call.arguments) }];
  return names.map((name) => {
    const has = (call) => Object.hasOwn(call.arguments, name);
    const isNumeric = calls.filter(has).every((call) => isNumber(call.arguments[name]));
    const draw = (call) =>
      has(call) && markedIf(call.unknown_arguments.includes(name), h("code", coloured(call.arguments[name])));
    return { title: nameOf(name), kind: isNumeric && "numeric", draw };
  });
}

function described({ key, name, summary, note, approved_by, outcome }) {
  const isOpen = !outcome || outcome.status === "approved";
  return [
    h("a", { href: url`#/inbox/${key}` }, summary ? visible(summary) : h("code", name)),
    note && h("small.note", note),
    isOpen && approved_by.length && h("small.muted", `${listed(approved_by)} approved`),
    outcome && outcome.status !== "succeeded" && h("small.muted", outcome.text),
  ];
}

const outcomeOf = ({ outcome }) => badge(outcome?.status ?? "waiting");
