// The calls of a plan, to search and to tick. A search hides calls, and changes no tick.

import { url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { listed } from "../lib/format.js";
import { isNumber, show, visible } from "../lib/json.js";
import { argumentLine, coloured, nameOf } from "../lib/values.js";
import { pager } from "../lib/widgets.js";
import { Ticks } from "./ticks.js";

const PAGE_SIZE = 100;
const MAX_COLUMNS = 4;

export class PlanTable {
  #calls = [];
  #drawn;
  #page = 0;
  #ticks;
  #onTick;
  #search = h("input", { type: "search", placeholder: "Search the calls", "aria-label": "Search the calls" });
  #all = h("input", { type: "checkbox", "aria-label": "All that match" });
  #count = h("small.muted");
  #table = h("table");
  #pager = h("div");
  element = h(
    "div.stack.calls",
    { hidden: true },
    h("div.finder", this.#search, this.#count),
    h("div.rows", this.#table),
    this.#pager,
  );

  constructor(planKey, onTick) {
    [this.#ticks, this.#onTick] = [new Ticks(planKey), onTick];
    this.#search.oninput = () => this.#turn(0);
    this.#all.onchange = () => {
      this.#tick(this.#matches().filter(mayApprove), this.#all.checked);
      this.#turn(this.#page);
    };
  }

  get decidable() {
    return this.#calls.filter(mayApprove);
  }

  get ticked() {
    return this.decidable.filter((call) => this.#ticks.has(call));
  }

  get unticked() {
    return this.decidable.filter((call) => !this.#ticks.has(call));
  }

  show(calls) {
    const drawn = JSON.stringify(calls);
    if (drawn === this.#drawn) return;
    this.#ticks.meet(calls);
    [this.#calls, this.#drawn] = [calls, drawn];
    this.element.hidden = !calls.length;
    this.#turn(this.#page);
  }

  #matches() {
    const words = this.#search.value.toLowerCase().split(/\s+/);
    const text = (call) => `${call.name} ${call.summary} ${call.note} ${show(call.arguments)}`.toLowerCase();
    return this.#calls.filter((call) => words.every((word) => text(call).includes(word)));
  }

  #tick(calls, isTicked) {
    this.#ticks.set(calls, isTicked);
    this.#showCount();
    this.#onTick();
  }

  #turn(page) {
    const [matches, columns] = [this.#matches(), columnsOf(this.#calls)];
    this.#page = Math.max(0, Math.min(page, Math.ceil(matches.length / PAGE_SIZE) - 1));
    const cell = (tag, { isNumeric }, content) => h(isNumeric ? `${tag}.numeric` : tag, content);
    const row = (call) =>
      h(
        "tr",
        h("td", this.#box(call)),
        columns.map((column) => cell("td", column, column.draw(call))),
      );
    fill(
      this.#table,
      h(
        "thead",
        h(
          "tr",
          h("th", this.#all),
          columns.map((column) => cell("th", column, column.title)),
        ),
      ),
      h("tbody", matches.slice(this.#page * PAGE_SIZE, (this.#page + 1) * PAGE_SIZE).map(row)),
    );
    const turn = (to) => {
      this.#turn(to);
      this.#table.parentNode.scrollTop = 0;
    };
    fill(this.#pager, pager(this.#page, PAGE_SIZE, matches.length, turn));
    this.#showCount();
  }

  #box(call) {
    const onchange = (event) => this.#tick([call], event.target.checked);
    const name = call.summary || `${call.name} ${show(call.arguments)}`;
    return (
      mayApprove(call) && h("input", { type: "checkbox", checked: this.#ticks.has(call), "aria-label": name, onchange })
    );
  }

  #showCount() {
    const matches = this.#matches();
    const ticks = matches.filter(mayApprove).map((call) => this.#ticks.has(call));
    Object.assign(this.#all, {
      hidden: !ticks.length,
      checked: !ticks.includes(false),
      indeterminate: new Set(ticks).size > 1,
    });
    const found = matches.length < this.#calls.length && `${matches.length} found`;
    const ticked = this.decidable.length && `${this.ticked.length} of ${this.decidable.length} ticked`;
    fill(this.#count, [found, ticked].filter(Boolean).join(" · "));
  }
}

const mayApprove = (call) => call.may_approve;

/** A column for each argument where a few are enough, so that amounts line up. */
function columnsOf(calls) {
  const names = [...new Set(calls.flatMap((call) => Object.keys(call.arguments)))];
  const own = (name) => ({
    title: nameOf(name),
    isNumeric: calls.every((call) => call.arguments[name] === undefined || isNumber(call.arguments[name])),
    draw: (call) => Object.hasOwn(call.arguments, name) && h("code", coloured(call.arguments[name])),
  });
  const values =
    names.length > MAX_COLUMNS
      ? [{ title: "Arguments", draw: (call) => argumentLine(call.arguments) }]
      : names.map(own);
  return [{ title: "Call", draw: described }, ...values];
}

function described({ key, name, summary, note, approved_by }) {
  return [
    h("a", { href: url`#/inbox/${key}` }, summary ? visible(summary) : h("code", name)),
    note && h("small.note", note),
    approved_by.length && h("small.muted", `${listed(approved_by)} approved`),
  ];
}
