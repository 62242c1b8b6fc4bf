// Who is signed in, and what the tab remembers for them until it closes.

// Two services may be mounted on one site.
const PREFIX = `toolrail:${location.pathname}:`;

export const session = {
  /** The answer of /v1/me. */
  me: null,

  /** Null behind a login of the site's own, whose cookie or proxy names the caller. */
  get key() {
    return sessionStorage.getItem(`${PREFIX}key`);
  },
  set key(key) {
    sessionStorage.setItem(`${PREFIX}key`, key);
  },

  /** Whether this person may decide the calls of any tool. */
  get isApprover() {
    return this.me.approve === true || this.me.approve.length > 0;
  },

  /** Whether this tab has been signed in through the site's own login. */
  get hadLogin() {
    return sessionStorage.getItem(`${PREFIX}login`) !== null;
  },

  begin(me) {
    this.me = me;
    if (!this.key) sessionStorage.setItem(`${PREFIX}login`, "");
  },
  recall(name) {
    return JSON.parse(sessionStorage.getItem(this.slot(name)));
  },
  remember(name, value) {
    sessionStorage.setItem(this.slot(name), JSON.stringify(value));
  },
  slot(name) {
    return PREFIX + JSON.stringify([this.me.tenant, this.me.name, name]);
  },
  end() {
    for (const slot of Object.keys(sessionStorage)) if (slot.startsWith(PREFIX)) sessionStorage.removeItem(slot);
  },

  /** The caller of a run or a call, with their tenant if it is not this person's. */
  callerOf({ caller, tenant }) {
    return caller && tenant && tenant !== this.me.tenant ? `${caller} of ${tenant}` : caller;
  },

  /** Whether a run, or the result of a call, is this person's to read. */
  owns({ caller }) {
    return this.me.admin || caller === this.me.name;
  },
};
