// Building the page. Strings only ever become text nodes.

const SVG = "http://www.w3.org/2000/svg";

/** `h("p.note", {onclick}, "text", child)`. The attributes are optional, and falsy children are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(rest[0]?.constructor === Object ? rest.shift() : {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Gives a function that fills `element` with `draw(data)`, only if `data` has changed: polls keep focus and selection. */
export function redrawn(element, draw) {
  let drawn;
  return (...data) => {
    const next = JSON.stringify(data);
    if (next !== drawn) fill(element, draw(...data));
    drawn = next;
  };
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
