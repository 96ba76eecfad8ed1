// The view of one snapshot. Showing it needs no container.
import { create } from "./actions.js";
import { openDialog, badge, button, field, h, toast } from "./dom.js";
import { bytes, moment } from "./format.js";
import { api, entry, facts, go, heading, ifWriting, lazy, link, paged, snapshotLink, tabs } from "./parts.js";

const TABS = { changes: lazy("changes", "changesTab"), files: lazy("files", "filesTab"), lineage: lineageTab };

const describe = (snapshot) => [
  " ",
  snapshot.label && [badge(snapshot.label, "good"), " "],
  h("span.hint", `${snapshot.reason}, added ${bytes(snapshot.stored_bytes)}`),
];

async function lineageTab({ snapshot, path, signal }) {
  const line = (items) => h("ol.timeline.card", items.map(step));
  const step = (item) =>
    entry(item.id === snapshot.id ? "snapshot" : "", item.created_at, snapshotLink(item.id), " of ", h("strong", item.sandbox), describe(item));
  const children = (cursor) => api("snapshots", { query: { parent: snapshot.id, cursor, limit: 20 } });
  return Promise.all([
    h("h2", "Made from it"),
    paged(signal, 0, children, (items) => (items.length ? line(items) : h("p.muted", "No later snapshot or fork."))),
    h("h2", "What it came from"),
    paged(signal, 0, (cursor) => api(`${path}/lineage`, { query: { cursor, limit: 50 } }), line),
  ]);
}

export async function snapshotView({ id, tab, query, signal }) {
  const path = `snapshots/${id}`;
  const snapshot = await api(path);
  const candidates = await api("sandboxes", { query: { prefix: snapshot.sandbox, limit: 1000 } });
  const owner = candidates.next_cursor
    ? await api(`sandboxes/${snapshot.sandbox}`).catch(() => null)
    : candidates.items.find((item) => item.name === snapshot.sandbox);
  const alive = owner?.id === snapshot.sandbox_id;
  const short = id.slice(0, 8);

  const label = () =>
    openDialog({
      title: `Label snapshot ${short}`,
      body: field("Label", { name: "label", value: snapshot.label, maxlength: 256 }, "A labelled snapshot is kept for good. Leave it empty to remove it."),
      verb: "Save",
      async submit(form) {
        await api(path, { method: "PATCH", body: { label: form.label.trim() || null } });
        go(`${path}/${tab}`, query);
      },
    });
  const rollBack = () =>
    openDialog({
      title: `Roll ${snapshot.sandbox} back to ${short}?`,
      body: h("p", "It is stopped, and its present files are saved first, so this can be undone."),
      verb: "Roll back",
      danger: true,
      async submit() {
        const result = await api(`sandboxes/${snapshot.sandbox}/rollback`, { method: "POST", body: { snapshot: id } });
        toast(["Rolled back. ", result.replaced_snapshot && ["What it had is in ", snapshotLink(result.replaced_snapshot), "."]]);
        go(`sandboxes/${snapshot.sandbox}`);
      },
    });

  tab = Object.hasOwn(TABS, tab) ? tab : "changes";
  const badges = [snapshot.label && badge(snapshot.label, "good"), alive && owner.snapshot === id && badge("head")];
  const actions = [button("", "Label", label), button("", "New sandbox", () => create(id)), alive && button("", "Roll back", rollBack)];
  return [
    heading(`Snapshot ${short}`, badges, ifWriting(actions)),
    facts({
      Sandbox: alive ? link(`sandboxes/${snapshot.sandbox}`, {}, snapshot.sandbox) : `${snapshot.sandbox} (deleted)`,
      Taken: moment(snapshot.created_at),
      Reason: snapshot.reason,
      ...(snapshot.note && { Note: snapshot.note }),
      "Logical size": bytes(snapshot.size_bytes),
      "Added to the store": bytes(snapshot.stored_bytes),
      Id: h("code", id),
    }),
    tabs(path, Object.keys(TABS), tab),
    await TABS[tab]({ snapshot, path, alive, query, signal }).catch((error) => h("p.problem", { role: "alert" }, error.message)),
  ];
}
