// The History tab: the saved versions of one file or folder, each of which can be put back.
import { folderChanges, unsavedNotice } from "./changes.js";
import { changeBadge, fileDiff, lazyDetails } from "./diff.js";
import { empty, h } from "./dom.js";
import { bytes, moment } from "./format.js";
import { api, link, paged } from "./parts.js";
import { restoreButton } from "./restore.js";

export async function historyTab(context) {
  const { name, path: base, query: { path = "/" }, signal } = context;
  async function difference({ snapshot, change }) {
    const { against, items } = await api(`snapshots/${snapshot}/summary`, { query: { path, limit: 1 } });
    const isFile = items[0] && items[0].path === path && items[0].type !== "directory";
    return isFile ? fileDiff({ snapshot, against }, { ...items[0], change }) : folderChanges({ snapshot, against }, path);
  }
  function row(version, n) {
    const { snapshot, entry } = version;
    const line = [
      h("span.grow", "Saved ", moment(version.created_at)),
      entry && link(`snapshots/${snapshot}/files`, { path }, h("span.hint.optional", bytes(entry.size))),
      changeBadge(version.change),
      entry && path !== "/" && restoreButton(name, snapshot, path, { verb: "Restore" }),
    ];
    return lazyDetails(line, () => difference(version), n === 0);
  }
  const render = (versions) =>
    versions.length
      ? h(".card.list.changes", { "data-from": versions[0].snapshot }, versions.map(row))
      : h(".card", empty("No snapshot has this path", h("p", "A new file appears here once it is saved.")));
  const load = (cursor) => api(`${base}/history`, { query: { path, cursor, limit: 50 } });
  return [h("h2.crumbs", "History of ", h("code", path)), unsavedNotice(context), await paged(signal, 0, load, render)];
}
