// The Changes tabs of a sandbox and of a snapshot: what differs between two snapshots, as a tree.
import { BEGINNING, changeBadge, fileDiff, foldedHint, lazyDetails, olderSide, pathText, totals } from "./diff.js";
import { badge, button, empty, h } from "./dom.js";
import { moment } from "./format.js";
import { action, api, go, link, paged, prose, snapshotLink } from "./parts.js";
import { restoreButton } from "./restore.js";

const INITIALLY_OPEN = 8;
const ROWS = 100;
const PERIODS = { 1: "hour", 12: "12 hours", 24: "day", 168: "week" }; // by their hours
const DEFAULT_HOURS = "12";

// A `view` has the ids `snapshot` and `against`, and the name of the `sandbox` if that still exists.

function controls({ sandbox, against }, { path, change }) {
  if (!sandbox || path === "/") return null;
  const how = change === "added" ? { exact: true, verb: "Remove" } : {};
  return [link(`sandboxes/${sandbox}/history`, { path }, h("span.hint.optional", "History")), against && restoreButton(sandbox, against, path, how)];
}

const line = (view, item, below) => [h("code.grow.crumbs", pathText(item, below)), foldedHint(item), changeBadge(item.change), controls(view, item)];

const row = (view, item, below, open) =>
  lazyDetails(line(view, item, below), () => (item.folded ? folderChanges(view, item.path) : fileDiff(view, item)), open);

/** Nests items by their paths, and keeps their order. Each node has its `item`, if it changed itself, and its `children`. */
function nest(items) {
  const root = { path: "", children: new Map() };
  for (const item of items) {
    let node = root;
    for (const name of item.path.split("/").filter(Boolean)) {
      if (!node.children.has(name)) node.children.set(name, { path: `${node.path}/${name}`, children: new Map() });
      node = node.children.get(name);
    }
    node.item = item;
  }
  return root;
}

function tree(view, { items, more }, path) {
  const opened = items.filter((item) => item.type === "file" && item.change !== "added").slice(0, INITIALLY_OPEN);
  const branches = (node) => [...node.children.values()].map((child) => branch(child, `${node.path}/`));
  function branch(node, below) {
    while (!node.item && node.children.size === 1 && [...node.children.values()][0].children.size) [node] = node.children.values();
    if (!node.children.size) return row(view, node.item, below, opened.includes(node.item) || (items.length <= INITIALLY_OPEN && node.item.type === "file"));
    const title = node.item ? line(view, node.item, below) : h("code.grow.crumbs", `${node.path.slice(below.length)}/`);
    return h("details", { open: true }, h("summary", title), h(".list.nested", branches(node)));
  }
  const root = nest(items.filter((item) => item.folded !== "generated"));
  const load = (cursor) => api(`snapshots/${view.snapshot}/diff`, { query: { ...olderSide(view), path, order: "relevance", cursor, limit: ROWS } });
  const flat = (changes) => h(".list", { "data-from": changes[0]?.path }, changes.map((item) => row(view, item, "")));
  const showAll = async () => element.replaceWith(await paged(null, 0, load, flat));
  const element = h(
    ".list",
    root.item && row(view, root.item, ""),
    [...root.children.values()].map((child) => branch(child, "")),
    items.filter((item) => item.folded === "generated").map((item) => row(view, item, "")),
    more > 0 && h(".row.padded", h("span.hint", `and ${more.toLocaleString()} more`), button(".small", "List every path", showAll)),
  );
  return element;
}

/** Resolves to the tree of changes in one folder. */
export async function folderChanges(view, path) {
  const summary = await api(`snapshots/${view.snapshot}/summary`, { query: { ...olderSide(view), path, limit: ROWS } });
  return h(".nested", tree(view, summary, path));
}

/** Resolves what the user typed for a snapshot: an id or its start, or a label. */
const find = async (reference, sandbox) =>
  /^[0-9a-f]{16}$/.test(reference) ? reference : (await api("snapshots", { query: { reference, sandbox } })).items[0].id;

/** Resolves to the totals and the tree. `name` is the snapshots' sandbox, which is `alive` unless it was deleted. */
async function comparison(name, alive, { to, against, since, path }) {
  const [snapshot, older] = await Promise.all([find(to, alive ? name : null), against && find(against, alive ? name : null)]);
  const summary = await api(`snapshots/${snapshot}/summary`, { query: { against: older, since, path, limit: ROWS } });
  const generated = summary.items.filter((item) => item.folded === "generated").length;
  const sides = h("p.hint.title", "From ", summary.against ? snapshotLink(summary.against) : "its image", " to ", snapshotLink(snapshot));
  return [
    h(".row.totals", sides, totals(summary), generated > 0 && badge(`${generated} generated ${generated > 1 ? "folders" : "folder"}`)),
    h(
      ".card.changes",
      summary.items.length
        ? tree({ snapshot, against: summary.against, sandbox: alive && name }, summary, path)
        : empty("No differences", h("p", "A new modification time alone does not count as a change.")),
    ),
  ];
}

const failure = (error) => h("p.problem", { role: "alert" }, prose(error.message));

/** Resolves to a form with an input for each of `fields`, which suggests the sandbox's latest snapshots. */
async function chooser(base, name, query, fields) {
  const { items } = await api("snapshots", { query: { sandbox: name, limit: 100 } });
  const option = (item) => h("option", { value: item.id.slice(0, 8) }, [moment(item.created_at), item.label, item.note?.slice(0, 60)].filter(Boolean).join(", "));
  function onsubmit(event) {
    event.preventDefault();
    const typed = Object.fromEntries([...new FormData(event.target)].map(([key, value]) => [key, key === "path" ? value : value.trim()]));
    go(`${base}/changes`, { ...(!typed.against && { since: query.since, hours: query.hours }), ...typed });
  }
  const input = ([key, [label, placeholder]]) =>
    h("input.title", { name: key, value: query[key], list: key !== "path" && "snapshots", placeholder, "aria-label": label, autocomplete: "off" });
  const inputs = Object.entries({ ...fields, path: ["Below the path", "Below any path"] }).map(input);
  return h("form.row", { onsubmit }, inputs, h("datalist", { id: "snapshots" }, items.map(option)), h("button", "Compare"));
}

export const changesTab = ({ snapshot, path: base, alive, query }) =>
  Promise.all([
    chooser(base, snapshot.sandbox, query, { against: ["Against", "Against another snapshot"] }),
    comparison(snapshot.sandbox, alive, { to: snapshot.id, against: query.against, path: query.path }).catch(failure),
  ]);

/** Links to the changes between two snapshots of a sandbox. */
export const changesLink = (name, sides, text) => link(`sandboxes/${name}/changes`, { ...olderSide(sides), to: sides.snapshot }, text);

/** In a period that begins before the sandbox did, a file that was edited counts as added. So offer a later start. */
async function youngNotice(name, base) {
  const { items } = await api(`${base}/snapshots`, { query: { limit: 1000 } });
  if (items.length < 2) return null;
  const later = link(`${base}/changes`, { against: items.at(-1).id }, "compare with its first snapshot");
  return h("p.notice", `${name} is younger than this period, so its new files count as added. To see edits and deletions, `, later, ".");
}

/** Warns that a running sandbox may have changes that no snapshot has yet. */
export function unsavedNotice({ name, path, sandbox }) {
  if (sandbox.state !== "running" || sandbox.paused) return null;
  const save = () => api(`${path}/snapshots`, { method: "POST" }).then(() => dispatchEvent(new Event("hashchange")));
  const text = sandbox.saved_at ? `This shows the files as of ${moment(sandbox.saved_at)}. Any later changes are not saved yet.` : "Nothing is saved yet.";
  return h(".row", h("span.hint", text), action(".small", "Save now", name, save));
}

export async function sandboxChangesTab(context) {
  const { name, path: base, sandbox, query } = context;
  if (!sandbox.snapshot) return h(".card", empty("No snapshot yet", h("p", "Changes appear here once they are saved."), unsavedNotice(context)));
  const hours = query.against || query.since ? null : query.hours || DEFAULT_HOURS;
  const start = new Date(Date.now() - hours * 3600e3);
  const since = query.against ? null : hours ? (start > 0 ? start.toISOString() : BEGINNING) : query.since;
  const period = ([value, text]) => Object.assign(link(`${base}/changes`, { hours: value, path: query.path }, text), { ariaCurrent: value === hours ? "true" : null });
  return Promise.all([
    h("nav.row.periods", { "aria-label": "Period" }, h("span.muted", "The last"), Object.entries(PERIODS).map(period), h("span.muted", "or choose two snapshots:")),
    chooser(base, name, query, { against: ["From", "From a snapshot or label"], to: ["To", "To the latest snapshot"] }),
    !query.to && unsavedNotice(context),
    hours && start < new Date(sandbox.created_at) && youngNotice(name, base),
    comparison(name, true, { to: query.to || sandbox.snapshot, against: query.against, since, path: query.path }).catch(failure),
  ]);
}
