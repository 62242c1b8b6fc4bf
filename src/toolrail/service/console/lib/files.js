// Files that people attach, and that tools give. An image cannot run scripts, even if it is SVG, so it is shown.
// Anything else is only ever saved.

import { attempt, showDialog } from "./actions.js";
import { download, getBlob, query, url } from "./api.js";
import { h, icon } from "./dom.js";
import { visible } from "./json.js";

const isImage = (mediaType) => /^image\/[\w.+-]+$/.test(mediaType);

/** A file whose `data` is at hand, in base64. */
export function inlineFile({ media_type, data, name }) {
  if (isImage(media_type)) return h("img", { src: `data:${media_type};base64,${data}`, alt: name ?? "An image" });
  return h("a", { href: `data:application/octet-stream;base64,${data}`, download: name ?? "file" }, name ?? media_type);
}

/** A button that opens a file of a run. An approver has no right to the run, and so names the `call` that they decide. */
export function fileButton({ run_id, number, name, media_type }, call) {
  const path = `${url`v1/runs/${run_id}/files/${number}`}?${query({ call })}`;
  const title = visible(name ?? media_type);
  const save = () => download(path, name ?? `file.${media_type.split(/[/+]/)[1]}`);
  async function show() {
    const image = inlineFile({ media_type, name, data: await base64Of(await getBlob(path)) });
    if (await showDialog(title, h("div.result", image), { Close: false, Save: true })) await save();
  }
  const outlet = h("div");
  const onclick = () => attempt(chip, outlet, isImage(media_type) ? show : save);
  const chip = h("button.chip", { type: "button", onclick }, icon("attach"), title);
  return [chip, outlet];
}

/** A chosen file as the API takes it. */
export async function upload(file) {
  if (!file.size) throw new Error(`${file.name} is empty.`);
  return { name: file.name, media_type: file.type, data: await base64Of(file) };
}

function base64Of(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split("base64,").at(-1));
    reader.onerror = () => reject(new Error(`${blob.name ?? "The file"} could not be read.`));
    reader.readAsDataURL(blob);
  });
}
