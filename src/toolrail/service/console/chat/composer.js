// Writing a message, with attachments. It stays in the field until it has a run, and is sent under one key until then.

import { attempt, form } from "../lib/actions.js";
import { isAnswer, randomId } from "../lib/api.js";
import { fill, h, icon } from "../lib/dom.js";
import { session } from "../lib/session.js";

const LOST = "The service did not answer. If your message arrived, it will show above; if not, send it again.";

export class Composer {
  #input = h("textarea", { rows: 1, placeholder: "Message the agent", "aria-label": "Message", autofocus: true });
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #send = h("button.primary", "Send");
  #chips = h("div.row.chips");
  #files = [];
  #slot;
  #outlet;
  /** How many runs the conversation is known to have. */
  #runs = 0;
  /** The message that was sent and has no run yet: `{key, message, position}`. */
  #unconfirmed;

  /** `deliver(message, key)` resolves once the message has a run. Failures show in `outlet`. */
  constructor(conversation, outlet, deliver) {
    [this.#slot, this.#outlet] = [`message ${conversation}`, outlet];
    ({ text: this.#input.value = "", unconfirmed: this.#unconfirmed } = session.recall(this.#slot) ?? {});
    const attach = h(
      "button.icon-only",
      { type: "button", "aria-label": "Attach files", onclick: () => this.#picker.click() },
      icon("attach"),
    );
    const fields = h("fieldset.composer", this.#chips, attach, this.#input, this.#send, this.#picker);
    const submit = () =>
      !this.isBlocked && this.#input.value.trim() && attempt(fields, outlet, () => this.#submit(deliver));
    this.element = form("form", submit, fields);
    this.#input.oninput = () => this.#save();
    this.#input.onpaste = (event) => this.#attach(event.clipboardData.files);
    this.#picker.onchange = () => {
      this.#attach(this.#picker.files);
      this.#picker.value = "";
    };
  }

  get isBlocked() {
    return this.#send.disabled;
  }

  set isBlocked(isBlocked) {
    this.#send.disabled = isBlocked;
  }

  /** Takes the conversation's runs. If the message whose answer was lost is among them, it is not offered again. */
  reconcile(runs) {
    this.#runs = runs.length;
    const sent = this.#unconfirmed;
    if (sent && runs.slice(sent.position).some((run) => run.message === sent.message)) this.#confirm();
  }

  async #submit(deliver) {
    const message = this.#input.value;
    const attachments = await Promise.all(this.#files.map(encoded));
    if (this.#unconfirmed?.message !== message) this.#unconfirmed = { key: randomId(), message, position: this.#runs };
    this.#save();
    try {
      await deliver({ message, attachments }, this.#unconfirmed.key);
    } catch (error) {
      if (!isAnswer(error)) throw new Error(LOST, { cause: error });
      this.#unconfirmed = null;
      this.#save();
      throw error;
    }
    this.#runs++;
    this.#confirm();
  }

  #confirm() {
    if (this.#input.value === this.#unconfirmed?.message) [this.#input.value, this.#files] = ["", []];
    this.#unconfirmed = null;
    fill(this.#outlet);
    this.#attach([]);
    this.#save();
  }

  #attach(files) {
    this.#files.push(...files);
    const chip = (file) => {
      const onclick = () => {
        this.#files = this.#files.filter((other) => other !== file);
        this.#attach([]);
      };
      return h(
        "span.chip",
        file.name,
        h("button.small", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, "×"),
      );
    };
    fill(this.#chips, this.#files.map(chip));
  }

  #save() {
    session.remember(this.#slot, { text: this.#input.value, unconfirmed: this.#unconfirmed });
  }
}

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    const data = () => reader.result.split("base64,").at(-1);
    reader.onload = () =>
      resolve({ name: file.name, media_type: file.type || "application/octet-stream", data: data() });
    reader.onerror = () => reject(new Error(`${file.name} could not be read.`));
    if (file.size) reader.readAsDataURL(file);
    else reject(new Error(`${file.name} is empty.`));
  });
}
