// What a call gave: its result, its files, and the repairs that its arguments needed.

import { h } from "./dom.js";
import { code, labelled } from "./widgets.js";

export function outcome(value, media) {
  return h("div.stack.result", code(value), media.map(attachment));
}

export function repairList(repairs = []) {
  return (
    repairs.length > 0 &&
    labelled(
      "Repairs",
      h(
        "ul.repairs",
        repairs.map((repair) => h("li", repair)),
      ),
    )
  );
}

/** An image cannot run scripts, even if it is SVG. Anything else is only ever saved. */
function attachment({ media_type, data, name }) {
  if (/^image\/[\w.+-]+$/.test(media_type)) {
    return h("img", { src: `data:${media_type};base64,${data}`, alt: name ?? "An image from the tool" });
  }
  return h("a", { href: `data:application/octet-stream;base64,${data}`, download: name ?? "file" }, name ?? media_type);
}
