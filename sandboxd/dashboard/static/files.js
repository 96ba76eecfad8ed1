// The Files tabs of a sandbox and of a snapshot. Content is only ever shown as text or pixels, or downloaded.
import { button, empty, fill, h, problem } from "./dom.js";
import { ago, bytes } from "./format.js";
import { poll, readAtMost, request } from "./http.js";
import { address, api, download, grant, ifWriting, link, paged, snapshotLink, table } from "./parts.js";
import { isPicture, picture } from "./picture.js";
import { restoreButton } from "./restore.js";
import { ROOT_RIGHTS, uploader } from "./upload.js";

const MAX_SHOWN = 1 << 20;
const PAGE = 200;
const REFRESH_MS = 4000;

// A source says where files come from:
//   open(path)     resolves to { entry } for anything but a folder, and to { load } for a folder. `load(cursor)` gets a page.
//   file(path)     returns the route and the query that download a file.
//   archive(path)  does the same for a folder, or returns nothing if that folder cannot be downloaded.

function snapshotSource(id) {
  const base = `snapshots/${id}`;
  return {
    async open(path) {
      const load = (cursor) => api(`${base}/tree`, { query: { path, cursor, limit: PAGE } });
      const first = await load(null);
      if (first.items.length === 1 && first.items[0].path === path) return { entry: first.items[0] };
      return { load: (cursor) => (cursor ? load(cursor) : first) };
    },
    file: (path) => [`${base}/files`, { path }],
    archive: (path) => [`${base}/export`, { path }],
  };
}

/** The present files of a running or paused sandbox. Like a snapshot's, all of them can be read. Only `archive` wakes the sandbox. */
function liveSource(name) {
  const base = `sandboxes/${name}/files`;
  const peek = { user: ROOT_RIGHTS, wake: false };
  return {
    async open(path) {
      const entry = await api(`${base}/stat`, { query: { path, ...peek } });
      if (![entry.type, entry.target_type].includes("directory")) return { entry };
      return { load: (cursor) => api(`${base}/list`, { query: { path, cursor, limit: PAGE, ...peek } }) };
    },
    file: (path) => [base, { path, ...peek }],
    archive: (path) => path !== "/" && [`${base}/archive`, { path, user: ROOT_RIGHTS }],
  };
}

const namesIn = (path) => path.split("/").filter(Boolean);
const absolute = (path = "") => `/${namesIn(path).join("/")}`;

async function content(source, entry) {
  if (entry.type !== "file") return empty(`This is a ${entry.type}`, entry.target && h("code", `→ ${entry.target}`));
  if (!entry.size) return empty("This file is empty");
  const [route, query] = source.file(entry.path);
  const url = `/v1/${route}?${new URLSearchParams(query)}`;
  if (isPicture(entry.path)) return h(".padded", await picture(url, entry.name));
  const advice = h("p", `Download its ${bytes(entry.size)} instead.`);
  const blob = entry.size <= MAX_SHOWN && (await readAtMost(await request(url), MAX_SHOWN)); // a live file may have grown
  if (!blob) return empty("Too large to show", advice);
  const text = await blob.text();
  return text.includes("\0") ? empty("This is not text", advice) : h("pre.file", { tabindex: 0 }, text);
}

/**
 * Shows the file or folder at `path`. Resolves to the `nodes` to show, and for a folder also to its `list`.
 * `base` is the tab's address, and `sandbox` the sandbox's name. `actions(isFolder)` returns more controls for the top row.
 */
async function browse({ source, base, path, sandbox, hasHistory, actions, signal }) {
  const to = (path, text) => link(`${base}/files`, { path }, text);
  const history = (spec, path, label) =>
    hasHistory && h(spec, { href: address(`sandboxes/${sandbox}/history`, { path }), "aria-label": label }, "History");
  const names = namesIn(path);
  const crumbs = h(
    "nav.crumbs.mono.title",
    { "aria-label": "Path" },
    to("/", "All files"),
    names.map((name, n) => [" / ", n + 1 < names.length ? to(`/${names.slice(0, n + 1).join("/")}`, name) : name]),
  );
  const top = (...controls) => h(".row", crumbs, h(".row.controls", path !== "/" && history("a.button", path), controls));
  const row = (entry) => [
    [to(entry.path, entry.name + (entry.type === "directory" ? "/" : "")), entry.target && h("span.muted", ` → ${entry.target}`)],
    entry.type === "file" && bytes(entry.size),
    h("code.muted", `${entry.mode} ${entry.uid}:${entry.gid}`),
    ago(entry.modified_at),
    history("a.hint", entry.path, `History of ${entry.name}`),
  ];
  const columns = ["Name.wide", "Size.figure", "Mode.optional", "Changed.optional", ""];
  const render = (items) => (items.length ? table(columns, items.map(row)) : h(".card", empty("This folder is empty")));

  try {
    const { entry, load } = await source.open(path);
    if (entry) {
      const save = entry.type === "file" && download("Download", ...source.file(path), entry.name);
      return { nodes: [top(save, actions(false)), h(".card", await content(source, entry))] };
    }
    const archive = source.archive(path);
    const save = archive && download("Download as tar", ...archive, `${names.at(-1) ?? sandbox}.tar`);
    const list = await paged(signal, 0, load, render);
    return { nodes: [top(save, actions(true)), list], list };
  } catch (error) {
    return { nodes: [top(), problem(error)] }; // the path's links still lead up, and to a deleted file's history
  }
}

export async function filesTab({ snapshot, path: base, alive, query, signal }) {
  const path = absolute(query.path);
  const actions = () => alive && path !== "/" && ifWriting(restoreButton(snapshot.sandbox, snapshot.id, path));
  return (await browse({ source: snapshotSource(snapshot.id), base, path, sandbox: snapshot.sandbox, hasHistory: alive, actions, signal })).nodes;
}

/** Says which files the tab shows, and why. */
function origin({ state, paused, snapshot }, isLive) {
  if (isLive) {
    const shown = paused ? "The sandbox is paused, and these are its live files." : "These are the live files.";
    return h("p.hint", `${shown} Browsing does not wake the sandbox or keep it awake.`);
  }
  const reason = grant.read_only ? "A read-only token sees saved files" : `The sandbox is ${state}`;
  return h("p.notice", `${reason}, so these are the files of its latest snapshot, `, snapshotLink(snapshot), ".", ifWriting(" Uploading wakes the sandbox."));
}

/** Resolves to the folder at which relative paths start. A snapshot tells it only through an entry in that folder. */
async function workingDirectory({ name, snapshot }, isLive) {
  if (isLive) return (await api(`sandboxes/${name}/files/stat`, { query: { path: ".", wake: false } })).path.replace(/\/\.$/, "");
  const { items } = snapshot ? await api(`snapshots/${snapshot}/tree`, { query: { path: ".", limit: 1 } }) : { items: [] };
  return items[0]?.path.replace(/[^/]*$/, "");
}

export async function sandboxFilesTab(context) {
  const { name, path: base, signal } = context;
  const [note, body] = [h("div"), h(".stack")];
  const isLive = () => context.sandbox.state === "running" && !grant.read_only;
  const path = absolute(context.query.path ?? (await workingDirectory(context.sandbox, isLive()).catch(() => "/")));
  const sourceKey = () => (isLive() ? "live" : context.sandbox.snapshot);
  let shown = {}; // the `key` of the source on the page, and the `list` if the path is a folder
  let latestDraw;

  const upload = uploader(name, path, signal, async () => {
    context.sandbox = await api(base);
    await (shown.key === sourceKey() && shown.list ? shown.list.refresh() : draw());
  });

  async function draw() {
    const [key, sandbox, thisDraw] = [sourceKey(), context.sandbox, (latestDraw = {})];
    const isPresent = key === "live";
    const source = isPresent ? liveSource(name) : snapshotSource(key);
    const actions = (isFolder) => (isFolder ? ifWriting(upload.button()) : isPresent && button("", "Reload", draw));
    const { nodes, list } = key ? await browse({ source, base, path, sandbox: name, hasHistory: true, actions, signal }) : unsaved();
    if (thisDraw !== latestDraw) return;
    shown = { key, list, paused: sandbox.paused };
    upload.accepts = !grant.read_only && Boolean(list || !key);
    const hadFocus = body.contains(document.activeElement);
    fill(note, key && origin(sandbox, isPresent)).hidden = !key;
    fill(body, nodes);
    if (hadFocus) body.querySelector("button, a")?.focus({ preventScroll: true });
  }

  function unsaved() {
    const reason = grant.read_only ? "A read-only token sees saved files" : "The sandbox is not running";
    return { nodes: h(".card", empty("No files to show yet", h("p", `${reason}, and there is no snapshot.`), ifWriting(upload.button()))) };
  }

  await draw();
  if (!grant.read_only) {
    poll(signal, 500, async () => {
      if (shown.key !== sourceKey()) return draw();
      if (isLive() && shown.paused !== context.sandbox.paused) fill(note, origin(context.sandbox, true));
      shown.paused = context.sandbox.paused;
    });
    // A paused sandbox is not polled: its files cannot change, and the daemon stops a paused sandbox that keeps using CPU.
    poll(signal, REFRESH_MS, () => shown.key === "live" && isLive() && !context.sandbox.paused && shown.list?.refresh());
  }
  return upload.dropZone(note, upload.status, body);
}
