// Writing a message, with attachments. It stays in the field until it has a run, and is sent under one key until then.

import { attempt, form } from "../lib/actions.js";
import { isAnswer, randomId } from "../lib/api.js";
import { fill, h, icon } from "../lib/dom.js";
import { upload } from "../lib/files.js";
import { listed, megabytes } from "../lib/format.js";
import { session } from "../lib/session.js";
import { warning } from "../lib/widgets.js";

const LOST = "The service did not answer. If your message arrived, it will show above; if not, send it again.";
const BLOCKED = "The last message has not been answered yet. Wait for that, or cancel its run. Your text is kept.";

/** The files of each conversation's draft. They are too large for the tab's storage, which keeps only their names. */
const filesByConversation = new Map();

export class Composer {
  #input = h("textarea", { rows: 1, placeholder: "Message the agent", "aria-label": "Message", autofocus: true });
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #send = h("button.primary", "Send");
  #chips = h("div.row.chips");
  #fields = h("fieldset.composer");
  #blockedHint = warning(BLOCKED);
  #conversation;
  #outlet;
  #deliver;
  /** How many runs the conversation is known to have. */
  #runs = 0;
  /** The message that was sent and has no run yet: `{key, message, fileNames, position}`. */
  #unconfirmed;

  /** `deliver(message, key)` resolves once the message has a run. Failures show in `outlet`. */
  constructor(conversation, outlet, deliver) {
    this.#conversation = conversation;
    this.#outlet = outlet;
    this.#deliver = deliver;

    const onclick = () => this.#picker.click();
    const attach = h("button.icon-only", { type: "button", "aria-label": "Attach files", onclick }, icon("attach"));
    fill(this.#fields, this.#chips, attach, this.#input, this.#send, this.#picker);
    this.element = form("form", () => this.#submit(), this.#fields);
    this.#input.oninput = () => this.#save();
    this.#input.onpaste = (event) => this.#setFiles([...this.#files, ...event.clipboardData.files]);
    this.#picker.onchange = () => {
      this.#setFiles([...this.#files, ...this.#picker.files]);
      this.#picker.value = "";
    };
    this.#restore();
  }

  /** While a run is under way, no message is sent. */
  set isBlocked(isBlocked) {
    this.#send.disabled = isBlocked;
    if (!isBlocked) this.#blockedHint.remove();
  }

  /** Takes the conversation's runs. If the message whose answer was lost is among them, it is not offered again. */
  reconcile(runs) {
    this.#runs = runs.length;
    const sent = this.#unconfirmed;
    if (sent && runs.slice(sent.position).some((run) => run.message === sent.message)) this.#confirm();
  }

  get #files() {
    return filesByConversation.get(this.#conversation) ?? [];
  }

  get #fileNames() {
    return this.#files.map((file) => file.name);
  }

  /** Whether the draft is the message that was sent and has no run yet. */
  get #isUnconfirmed() {
    const sent = this.#unconfirmed;
    return sent?.message === this.#input.value && String(sent.fileNames) === String(this.#fileNames);
  }

  #submit() {
    if (!this.#input.value.trim() && !this.#files.length) return;
    if (this.#send.disabled) fill(this.#outlet, this.#blockedHint);
    else attempt(this.#fields, this.#outlet, () => this.#sendDraft());
  }

  async #sendDraft() {
    const message = this.#input.value;
    const size = this.#files.reduce((sum, file) => sum + file.size, 0);
    const limit = session.me.max_file_bytes;
    if (size > limit)
      throw new Error(`The files of a message can be ${megabytes(limit)} in all, and these are ${megabytes(size)}.`);
    const attachments = await Promise.all(this.#files.map(upload));
    if (!this.#isUnconfirmed)
      this.#unconfirmed = { key: randomId(), message, fileNames: this.#fileNames, position: this.#runs };
    this.#save();
    try {
      await this.#deliver({ message, attachments }, this.#unconfirmed.key);
    } catch (error) {
      if (!isAnswer(error)) throw new Error(LOST, { cause: error });
      this.#unconfirmed = null;
      this.#save();
      throw error;
    }
    this.#runs++;
    this.#confirm();
  }

  /** The message has its run. The field is cleared, unless the person has begun another message. */
  #confirm() {
    const isUntouched = this.#input.value === this.#unconfirmed?.message;
    if (isUntouched) this.#input.value = "";
    this.#unconfirmed = null;
    this.#setFiles(isUntouched ? [] : this.#files);
    fill(this.#outlet);
  }

  #setFiles(files) {
    filesByConversation.set(this.#conversation, files);
    const chips = files.map((file) => {
      const onclick = () => this.#setFiles(files.filter((other) => other !== file));
      const remove = h("button.small", { type: "button", "aria-label": `Remove ${file.name}`, onclick }, "×");
      return h("span.chip", file.name, remove);
    });
    fill(this.#chips, chips);
    this.#save();
  }

  #save() {
    const draft = { text: this.#input.value, fileNames: this.#fileNames, unconfirmed: this.#unconfirmed };
    session.remember(`message ${this.#conversation}`, draft);
  }

  #restore() {
    const { text = "", fileNames = [], unconfirmed } = session.recall(`message ${this.#conversation}`) ?? {};
    this.#input.value = text;
    this.#unconfirmed = unconfirmed;
    if (fileNames.length && !this.#files.length)
      fill(this.#outlet, warning(`Files do not outlast a reload. Attach ${listed(fileNames)} again.`));
    this.#setFiles(this.#files);
  }
}
