// Building the page. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";

/** `h("p.note", {onclick}, "text", child)`. The attributes are optional, and falsy children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replaces the content of `element`, and gives it back. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/**
 * Gives `{element, draw}`. `draw(...data)` fills the element with `content(...data)`, but only if the data has changed,
 * so that a poll keeps the focus and the selection.
 */
export function redrawn(element, content) {
  let drawn;
  function draw(...data) {
    const next = JSON.stringify(data);
    if (next !== drawn) fill(element, content(...data));
    drawn = next;
  }
  return { element, draw };
}

/** One of the symbols in index.html. */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#i-${name}`);
  return svg;
}

let lastId = 0;
export const newId = () => `id-${++lastId}`;
