// The Files tab of a snapshot. Content is only ever shown as text, or downloaded.
import { empty, h } from "./dom.js";
import { ago, bytes } from "./format.js";
import { request } from "./http.js";
import { api, download, link, paged, table } from "./parts.js";

const MAX_SHOWN = 1 << 20;

async function content(snapshot, entry) {
  if (entry.type !== "file") return empty(`This is a ${entry.type}`, entry.target && h("code", `→ ${entry.target}`));
  if (!entry.size) return empty("This file is empty");
  if (entry.size > MAX_SHOWN) return empty("Too large to show", h("p", `Download its ${bytes(entry.size)} instead.`));
  const text = await (await request(`/v1/${snapshot}/files`, { query: { path: entry.path } })).text();
  if (text.includes("\0")) return empty("This is not text", h("p", `Download its ${bytes(entry.size)} instead.`));
  return h("pre.file", { tabindex: 0 }, text);
}

export async function filesTab({ snapshot, path: base, query: { path = "/" }, signal }) {
  const to = (path, text) => link(`${base}/files`, { path }, text);
  const names = path.split("/").filter(Boolean);
  const crumbs = h(
    "nav.crumbs.mono.grow",
    { "aria-label": "Path" },
    to("/", "All files"),
    names.map((name, n) => [" / ", n + 1 < names.length ? to(`/${names.slice(0, n + 1).join("/")}`, name) : name]),
  );
  const load = (cursor) => api(`${base}/tree`, { query: { path, cursor, limit: 200 } });
  const first = await load(null);
  if (first.items.length === 1 && first.items[0].path === path) {
    const [entry] = first.items;
    const shown = await content(base, entry);
    return [h(".row", crumbs, entry.type === "file" && download("Download", `${base}/files`, { path }, entry.name)), h(".card", shown)];
  }
  const row = (entry) => [
    [to(entry.path, entry.name + (entry.type === "directory" ? "/" : "")), entry.target && h("span.muted", ` → ${entry.target}`)],
    entry.type === "file" && bytes(entry.size),
    h("code.muted", `${entry.mode} ${entry.uid}:${entry.gid}`),
    ago(entry.modified_at),
  ];
  const render = (items) =>
    items.length ? table(["Name.wide", "Size.figure", "Mode.optional", "Changed.optional"], items.map(row)) : h(".card", empty("This folder is empty"));
  const archive = download("Download as tar", `${base}/export`, { path }, `${names.at(-1) ?? snapshot.sandbox}.tar`);
  return [h(".row", crumbs, archive), await paged(signal, 0, (cursor) => (cursor ? load(cursor) : first), render)];
}
