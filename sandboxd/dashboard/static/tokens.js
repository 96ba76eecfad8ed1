// The view that lists, creates and revokes limited tokens. Only the daemon's own token can open it.
import { badge, button, empty, field, h, openDialog, toast } from "./dom.js";
import { ago, moment } from "./format.js";
import { action, api, checkName, heading, paged, select, table } from "./parts.js";

const DAY = 24 * 3600;
const LIFETIMES = { 3600: "In an hour", [DAY]: "In a day", [30 * DAY]: "In 30 days", [365 * DAY]: "In a year", "": "Never" };

const words = (text) => text.split(/[\s,]+/).filter(Boolean);
const numberOrNull = (text) => (text ? Number(text) : null);

function create(created) {
  const cap = (label, name) => field(label, { name, type: "number", min: 0, placeholder: "No limit" });
  openDialog({
    title: "New token",
    body: [
      field("Name", { name: "name", required: true }),
      field("Sandboxes", { name: "sandboxes", value: "*", required: true }, "Names, or patterns such as ci-*, separated by spaces."),
      field("Templates", { name: "templates", placeholder: "None" }),
      h(".fields", cap("Max. sandboxes", "max_sandboxes"), cap("Max. running at once", "max_running")),
      h("label", "Expires", select({ name: "expires_in" }, LIFETIMES, "")),
      h("label", h("input", { type: "checkbox", name: "read_only" }), "Read only: it cannot change or wake anything"),
    ],
    verb: "Create",
    async submit(form) {
      const body = {
        name: checkName(form.name),
        sandboxes: words(form.sandboxes),
        templates: words(form.templates),
        max_sandboxes: numberOrNull(form.max_sandboxes),
        max_running: numberOrNull(form.max_running),
        expires_in: numberOrNull(form.expires_in),
        read_only: "read_only" in form,
      };
      await created(await api("tokens", { method: "POST", body }));
    },
  });
}

/** Shows a new token's value. Nothing but this element holds it. */
function valueCard({ name, token }) {
  const value = h("input.title.mono", { readonly: true, "aria-label": "Value of the token", onfocus: () => value.select() });
  value.value = token;
  // Browsers offer the clipboard only over HTTPS and on localhost.
  const copy = navigator.clipboard && button("", "Copy", () => navigator.clipboard.writeText(token).then(() => toast("Copied.")));
  const card = h(
    ".stack.card.padded",
    h("p.notice", { role: "status" }, `Copy the value of ${name} now. It is not shown again.`),
    h(".row", value, copy, button("", "Done", () => card.remove())),
  );
  return card;
}

function reach(token) {
  const parts = [`Sandboxes: ${token.sandboxes.join(", ")}`];
  if (token.templates.length) parts.push(`Templates: ${token.templates.join(", ")}`);
  if (token.max_sandboxes != null) parts.push(`At most ${token.max_sandboxes} in all`);
  if (token.max_running != null) parts.push(`At most ${token.max_running} running`);
  if (token.expires_at) parts.push(`Valid until ${moment(token.expires_at)}`);
  return h("p.details.muted", parts.map((part) => h("span", part)));
}

export async function tokensView({ signal }) {
  const revoke = (name) =>
    openDialog({
      title: `Revoke ${name}?`,
      body: h("p", "Its calls and sign-ins end at once. This cannot be undone."),
      verb: "Revoke",
      danger: true,
      async submit() {
        await api(`tokens/${name}`, { method: "DELETE" });
        toast(`Revoked ${name}.`);
        await list.refresh();
      },
    });
  const row = (token) => {
    const expired = token.expires_at && new Date(token.expires_at) <= Date.now();
    return [
      [h("strong", token.name), " ", token.read_only && badge("read only"), expired && badge("expired", "bad"), reach(token)],
      ago(token.created_at),
      h(".row", action(".quiet.small.danger", "Revoke", token.name, () => revoke(token.name))),
    ];
  };
  const render = (tokens) =>
    tokens.length
      ? table(["Token.wide", "Made.optional", ""], tokens.map(row))
      : h(".card", empty("No limited tokens yet", h("p", "A limited token reaches only the sandboxes that you name.")));
  const list = await paged(signal, 5000, (cursor) => api("tokens", { query: { cursor, limit: 50 } }), render);

  async function created(token) {
    const card = valueCard(token);
    list.before(card);
    await list.restart();
    setTimeout(() => card.querySelector("input").focus()); // after the dialog has closed and given the focus back
  }
  return [heading("Tokens", null, button(".primary", "New token", () => create(created))), list];
}
