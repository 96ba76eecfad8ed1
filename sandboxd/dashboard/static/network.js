// The Previews and Network tabs: a sandbox's exposed ports, and its outgoing connections.
import { openDialog, badge, button, empty, field, h, externalLink } from "./dom.js";
import { ago } from "./format.js";
import { action, api, ifWriting, live, paged, prose, table } from "./parts.js";

export async function previewsTab({ path, signal }) {
  const expose = () =>
    openDialog({
      title: "Expose a port",
      body: [
        field("Port", { name: "port", type: "number", min: 1, max: 65535, required: true }),
        h("label", h("input", { type: "checkbox", name: "public" }), "Public: anyone with the URL may use it"),
      ],
      verb: "Expose",
      async submit(form) {
        await api(`${path}/ports/${Number(form.port)}`, { method: "PUT", body: { public: "public" in form } });
        await list.refresh();
      },
    });
  const close = (port) => api(`${path}/ports/${port}`, { method: "DELETE" }).then(list.refresh);
  const row = (preview) => [
    preview.port,
    preview.public || preview.key ? externalLink(preview.link, preview.url) : preview.url,
    preview.public ? badge("public", "warn") : badge("private"),
    h(".row", action(".quiet.small", "Close", `port ${preview.port}`, () => close(preview.port))),
  ];
  const list = await live(signal, 4000, async () => {
    const { items } = await api(`${path}/ports`);
    if (items.length) return table(["Port.optional", "URL.wide", "Access", ""], items.map(row));
    return h(".card", empty("No previews", h("p", "An exposed port gets a URL of its own. Opening it wakes the sandbox.")));
  });
  return [list, ifWriting(h(".row", button("", "Expose a port", expose)))];
}

export async function networkTab({ path, signal, sandbox: { network, secrets } }) {
  const tones = { allowed: "good", refused: "bad", failed: "warn" };
  const row = (connection) => [
    [h("code", connection.port ? `${connection.host}:${connection.port}` : connection.host), h("p.hint", prose(connection.reason), connection.secrets.map((name) => `; with the secret ${name}`))],
    badge(connection.outcome, tones[connection.outcome]),
    ago(connection.at),
  ];
  const render = (items) =>
    items.length
      ? table(["Destination.wide", "Outcome", "When"], items.map(row))
      : h(".card", empty("No connections yet", h("p", "The last 1,000 that it makes or tries are listed here.")));
  const rules = [
    h("span.muted", "Mode"),
    badge(network.mode),
    network.allow.map((rule) => h("code", rule)),
    Object.entries(network.peers).map(([host, name]) => badge(`peer ${host} is ${name}`)),
    Object.entries(secrets).map(([name, rule]) => badge(`secret ${name} for ${rule.domain}`)),
  ];
  return [h(".row", rules), await paged(signal, 3000, (cursor) => api(`${path}/connections`, { query: { cursor, limit: 50 } }), render)];
}
