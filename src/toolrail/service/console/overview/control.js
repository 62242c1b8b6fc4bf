// Which tools are switched off, and which standing approvals are in force, with the controls to change both.

import { attempt, button, confirmed, form } from "../lib/actions.js";
import { get, post, url } from "../lib/api.js";
import { fill, h, redrawn } from "../lib/dom.js";
import { fromNow, moment } from "../lib/format.js";
import { announceChange, poll } from "../lib/poll.js";
import { session } from "../lib/session.js";
import { failure, warning } from "../lib/widgets.js";

const toolName = (tool) => (tool === "*" ? "every write" : tool);

/** Gives the section of the switches, and a banner that shows while any is off. */
export async function switchSection(signal) {
  const outlet = h("div");
  const list = redrawn(h("div"), (switches) => switchList(switches, outlet));
  const banner = redrawn(h("div"), (names) => names.length && warning(`Switched off: ${names.join(", ")}.`));
  const { tools } = await follow("v1/switches", outlet, signal, ({ switches }) => {
    list.draw(switches);
    banner.draw([...new Set(switches.map((each) => toolName(each.tool)))]);
  });
  const content = [list.element, outlet, tools.length && switchForm(tools, outlet)];
  return {
    element: h("section.card", { "aria-label": "Switches" }, h("h2", "Switches"), content),
    banner: banner.element,
  };
}

/** Gives the section of the standing approvals. It is hidden while there are none. */
export async function standingSection(signal) {
  const outlet = h("div");
  const list = redrawn(h("ol.history.control"), (standing) => standing.map((each) => standingLine(each, outlet)));
  const title = "Standing approvals";
  const element = h("section.card", { "aria-label": title }, h("h2", title), list.element, outlet);
  await follow("v1/standing", outlet, signal, ({ standing }) => {
    list.draw(standing);
    element.hidden = !standing.length;
  });
  return element;
}

/** Calls `draw` with the answer at `path`, now and from then on. It gives the first answer. */
async function follow(path, outlet, signal, draw) {
  const first = await get(path, signal);
  draw(first);
  async function look() {
    draw(await get(path, signal));
  }
  poll(look, signal).catch((error) => fill(outlet, failure(error)));
  return first;
}

function switchList(switches, outlet) {
  if (!switches.length) return h("p.muted", "Every tool is on.");
  const lines = switches.map(({ tool, tenant, by, reason, at, may_enable }) => {
    const scope = tenant && tenant !== session.me.tenant ? ` for ${tenant}` : "";
    const enable = button("Switch on…", async () => {
      const about = h("p", "The approved calls that it has held will run.");
      if (await confirmed(`Switch ${toolName(tool)} on${scope}?`, "Switch on", about))
        send(enable, outlet, "v1/switches/enable", { tool, tenant });
    });
    const what = h("p", h("code", toolName(tool)), ` is off${scope}: `, h("q", reason));
    return h("li", h("div", what, h("small.muted", `${by}, `, moment(at))), may_enable && enable);
  });
  return h("ol.history.control", lines);
}

function switchForm(tools, outlet) {
  const options = [...tools, "*"].map((value) => h("option", { value }, toolName(value)));
  const tool = h(
    "select",
    { "aria-label": "Tool to switch off" },
    h("option", { value: "" }, "Choose a tool"),
    options,
  );
  const tenant = h("input", {
    placeholder: "Every tenant",
    "aria-label": "Tenant",
    hidden: session.me.tenant !== null,
  });
  const reason = h("input", { placeholder: "Reason, for the model too", "aria-label": "Reason", maxlength: 2000 });
  const submit = h("button", "Switch off");

  async function disable() {
    const blank = [tool, reason].find((field) => !field.value.trim());
    if (blank) {
      fill(outlet, warning("Choose a tool, and give a reason."));
      return blank.focus();
    }
    const body = { tool: tool.value, tenant: tenant.value.trim() || null, reason: reason.value };
    await send(submit, outlet, "v1/switches/disable", body);
    if (!outlet.hasChildNodes()) fields.reset();
  }
  const fields = form("form.stack.switching", disable, h("div.row", tool, tenant), h("div.actions", reason, submit));
  return fields;
}

function standingLine(standing, outlet) {
  const { key, name, by, at, expires_at } = standing;
  const revoke = button("Take back", () => send(revoke, outlet, url`v1/calls/${key}/revoke`));
  const whom = session.callerOf(standing);
  const what = h("p", h("a", { href: url`#/calls/${key}` }, h("code", name)), whom && ` for ${whom}`);
  const until = expires_at ? `ends ${fromNow(expires_at)}` : "for one conversation";
  return h("li", h("div", what, h("small.muted", `${by ?? "Somebody"}, `, moment(at), ` · ${until}`)), revoke);
}

function send(control, outlet, path, body) {
  return attempt(control, outlet, async () => {
    const answer = await post(path, body).finally(announceChange);
    if (answer?.warning) fill(outlet, warning(answer.warning));
  });
}
