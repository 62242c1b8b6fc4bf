// Tools: the list and its search, beside the chosen tool.

import { get, url } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { badge } from "../lib/status.js";
import { empty, failure } from "../lib/widgets.js";
import { toolPage } from "./tool.js";

const MAX_LISTED = 200;
const TYPING_MILLISECONDS = 120;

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
let chosen, typing, searching;

export async function toolsView({ id, replace, signal }) {
  const first = view.isConnected ? null : await find();
  if (signal.aborted) return view;
  chosen = id || chosen || first?.name;
  if (chosen) replace(url`#/tools/${chosen}`);
  markChosen();
  const page = chosen
    ? await get(url`v1/catalog/${chosen}`, signal).then((tool) => toolPage(tool, signal), failure)
    : empty("No tools", "You may call none.");
  if (!signal.aborted) fill(detail, page);
  return view;
}

/** Lists what the search finds, and gives the best match. */
async function find() {
  clearTimeout(typing);
  searching?.abort();
  const { signal } = (searching = new AbortController());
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

search.oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(find, TYPING_MILLISECONDS);
};

search.onkeydown = async (event) => {
  const best = event.key === "Enter" && !event.isComposing && (await find());
  if (best) location.hash = url`#/tools/${best.name}`;
};

addEventListener("keydown", (event) => {
  if (event.key === "/" && view.isConnected && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});
