// Tools: the list and its search, beside the chosen tool.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge } from "../lib/status.js";
import { debounced, signalSource } from "../lib/timing.js";
import { empty, failure } from "../lib/widgets.js";
import { toolPage } from "./tool.js";

const MAX_LISTED = 200;

const search = h("input", {
  type: "search",
  placeholder: "Search tools",
  "aria-label": "Search tools",
  maxlength: 200,
});
const list = h("div.side-list.tool-list");
const detail = h("div.tool-detail");
const finder = h("aside", { onkeydown: moveFocus }, h("div.search", search, h("kbd", "/")), list);
const view = h("div.split.tools", finder, detail);
const findSoon = debounced(find);
const newSearch = signalSource();
/** The name of the tool that is open. */
let chosen;
/** Whether Enter in the search has chosen a tool, which has yet to show. */
let isChoosing = false;

export async function toolsView({ id, replace, signal }) {
  const first = view.isConnected ? null : await find();
  if (signal.aborted) return view;
  chosen = id || chosen || first?.name;
  if (chosen) replace(url`#/tools/${chosen}`);
  markChosen();
  const page = chosen
    ? await get(url`v1/catalog/${chosen}`, signal).then((tool) => toolPage(tool, signal), failure)
    : empty("No tools", "You may call none.");
  if (signal.aborted) return view;
  fill(detail, page);
  if (document.activeElement !== search || isChoosing) focusForm();
  return view;
}

/** The next Tab then reaches the first field. In that field itself, one Enter too many would run the tool. */
function focusForm() {
  isChoosing = false;
  detail.querySelector("form")?.focus();
}

/** Lists what the search finds, and gives the best match. */
async function find() {
  findSoon.cancel();
  const signal = newSearch();
  try {
    const { tools } = await get(url`v1/catalog?q=${search.value}`, signal);
    const more = tools.length - MAX_LISTED;
    const note = more > 0 ? `Search to see the other ${more}.` : !tools.length && "No tool matches.";
    fill(list, tools.slice(0, MAX_LISTED).map(line), note && h("p.muted", note)).scrollTop = 0;
    markChosen();
    return tools[0];
  } catch (error) {
    if (!signal.aborted) fill(list, failure(error));
  }
}

function line({ name, effect, description }) {
  return h("a", { href: url`#/tools/${name}` }, h("code", name), badge(effect), h("small.muted", description));
}

function markChosen() {
  for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.hash === url`#/tools/${chosen}` || null;
}

function moveFocus(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [search, ...list.querySelectorAll("a")];
  stops[stops.indexOf(event.target) + step]?.focus();
}

search.oninput = findSoon;

search.onkeydown = async (event) => {
  const best = event.key === "Enter" && !event.isComposing && (await find());
  if (!best) return;
  if (best.name === chosen) return focusForm();
  isChoosing = true;
  location.hash = url`#/tools/${best.name}`;
};

addEventListener("keydown", (event) => {
  if (event.key === "/" && view.isConnected && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
