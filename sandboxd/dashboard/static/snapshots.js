// The view that lists snapshots across sandboxes, with their sizes.
import { badge, button, empty, fill, h } from "./dom.js";
import { ago, bytes, count } from "./format.js";
import { api, facts, grant, heading, link, paged, snapshotLink, table } from "./parts.js";

const UNITS = ["1 B", "1 KB", "1 MB", "1 GB", "1 TB", "1 PB"];

/** Plots logical and stored sizes, on a logarithmic scale because they differ by orders of magnitude. */
function plot(snapshots) {
  const steps = Math.min(5, Math.ceil(Math.log10(Math.max(1001, ...snapshots.map((item) => item.size_bytes))) / 3));
  const slot = 100 / Math.max(snapshots.length, 12);
  const sum = (key) => bytes(snapshots.reduce((total, item) => total + item[key], 0));
  function bar(kind, n, size) {
    const height = Math.min(100, (100 * Math.log10(Math.max(1, size))) / (3 * steps));
    const left = kind === "logical" ? 0.14 : 0.51; // side by side: stacked bars mislead on a logarithmic scale
    return h(`svg:rect.${kind}`, { x: `${(n + left) * slot}%`, width: `${0.35 * slot}%`, y: `${100 - height}%`, height: `${height}%`, rx: 2 });
  }
  const bars = snapshots.toReversed().map((item, n) => {
    const title = h("svg:title", `${item.id.slice(0, 8)}: ${bytes(item.size_bytes)} of files, ${bytes(item.stored_bytes)} stored`);
    return h("svg:g", title, bar("logical", n, item.size_bytes), bar("stored", n, item.stored_bytes));
  });
  const units = UNITS.slice(0, steps + 1).reverse();
  const grid = units.map((_, n) => h("svg:line", { x2: "100%", y1: `${(100 * n) / steps}%`, y2: `${(100 * n) / steps}%` }));
  const legend = [badge(`Logical size: ${sum("size_bytes")}`, "logical"), badge(`Added to the store: ${sum("stored_bytes")}`, "stored")];
  return h(
    ".stack.card.padded",
    h(".row", h(".title", h("h2", count(snapshots.length, "snapshot")), h("p.hint", "This page, oldest first. The scale is logarithmic.")), legend),
    h(".plot", h(".scale", units.map((unit) => h("span", unit))), h("svg:svg", { role: "img", "aria-label": "Logical and stored size" }, grid, bars)),
  );
}

async function measure(container) {
  const usage = await api("store/usage");
  const row = (item) => [[item.name, " ", item.deleted && badge("deleted")], item.snapshots, bytes(item.purge_frees_bytes)];
  fill(
    container,
    facts({ Snapshots: usage.snapshots.toLocaleString(), "As full copies": bytes(usage.size_bytes), "In the store, with images": bytes(usage.stored_bytes), Shared: bytes(usage.shared_bytes) }),
    table(["Largest sandboxes.wide", "Snapshots.figure", "Only theirs.figure"], usage.sandboxes.slice(0, 10).map(row)),
  ).hidden = false;
}

export async function snapshotsView({ query: { sandbox }, signal }) {
  const row = (item) => [
    snapshotLink(item.id),
    [link("snapshots", { sandbox: item.sandbox }, item.sandbox), item.label && badge(item.label, "good")],
    item.reason,
    ago(item.created_at),
    bytes(item.size_bytes),
    bytes(item.stored_bytes),
  ];
  const columns = ["Snapshot", "Sandbox.wide", "Reason.optional", "Taken", "Logical.figure.optional", "Added.figure.optional"];
  const render = (items) =>
    items.length
      ? [plot(items), table(columns, items.map(row))]
      : h(".card", empty("No snapshots yet", h("p", "One is taken when a sandbox stops, and every minute while its files change.")));
  const usage = h(".stack", { hidden: true });
  const aside = sandbox ? link("snapshots", {}, "Show all") : grant.operator && button("", "Measure the store", () => measure(usage));
  return [
    heading(sandbox ? `Snapshots of ${sandbox}` : "Snapshots", null, aside),
    usage,
    await paged(signal, 5000, (cursor) => api("snapshots", { query: { sandbox, cursor, limit: 50 } }), render),
  ];
}
