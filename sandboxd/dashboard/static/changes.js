// The Changes tab: the difference between two snapshots.
import { badge, button, empty, fill, h } from "./dom.js";
import { moment } from "./format.js";
import { api, go, link, paged, prose, snapshotLink } from "./parts.js";

const TONES = { added: "good", modified: "warn", deleted: "bad" };
const LINE_TONES = { "+": "good", "-": "bad", "@": "hunk" };
const INITIALLY_OPEN = 8;
const INITIAL_LINES = 400;

function coloured(patch) {
  const lines = patch.split("\n").slice(2, -1);
  const draw = (subset) => subset.map((line) => h(`span.${LINE_TONES[line[0]] ?? ""}`, line));
  const rest = button(".quiet.small", `Show all ${lines.length.toLocaleString()} lines`, () => fill(element, draw(lines)));
  const element = h("pre.patch", draw(lines.slice(0, INITIAL_LINES)), lines.length > INITIAL_LINES && rest);
  return element;
}

function change(base, { path, change, type, patch }, open) {
  const openLink = change !== "deleted" && link(`${base}/files`, { path }, "Open it");
  const reason = type !== "file" ? `A ${type}.` : patch === "" ? "No line differs." : "Not text, or over 1 MiB.";
  const body = () => (patch ? coloured(patch) : h("p.hint.padded", reason, " ", openLink));
  const ontoggle = () => element.children.length < 2 && element.append(body());
  const summary = h("summary", h("code.grow.crumbs", path || "/", type === "directory" && path && "/"), badge(change, TONES[change]));
  const element = h("details", { open, ontoggle }, summary);
  return element;
}

/** Expands a unique prefix to a full snapshot id. The console shows only prefixes, so users type those. */
async function expandId(id, known) {
  if (!id || id.length >= known[0].id.length) return id;
  const matching = (snapshots) => snapshots.filter((item) => item.id.startsWith(id));
  const found = matching(known).length ? matching(known) : matching((await api("snapshots", { query: { limit: 1000 } })).items);
  return new Set(found.map((item) => item.id)).size === 1 ? found[0].id : id;
}

export async function changesTab({ snapshot, path: base, query: { against, path }, signal }) {
  const others = await api("snapshots", { query: { sandbox: snapshot.sandbox, limit: 100 } });
  against = await expandId(against, [snapshot, ...others.items]);
  const option = (item) => h("option", { value: item.id }, [item.label, moment(item.created_at)].filter(Boolean).join(", "));
  function onsubmit(event) {
    event.preventDefault();
    const form = new FormData(event.target);
    go(`${base}/changes`, { against: form.get("against").trim(), path: form.get("path") });
  }
  const from = against || snapshot.parent;
  const sides = h("p.hint", "From ", from ? snapshotLink(encodeURIComponent(from)) : "its image", !against && from && ", its parent,", " to this snapshot");
  const form = h(
    "form.row",
    { onsubmit },
    h("input.title", { name: "against", value: against, list: "others", placeholder: "Against another snapshot's id", "aria-label": "Against", autocomplete: "off" }),
    h("datalist", { id: "others" }, others.items.filter((item) => item.id !== snapshot.id).map(option)),
    h("input.title", { name: "path", value: path, placeholder: "Below any path", "aria-label": "Below the path" }),
    h("button", "Compare"),
  );
  function render(items) {
    if (!items.length) return h(".card", empty("No differences", h("p", "Times alone, and sandboxd's own notes, do not count.")));
    const opened = items.filter((item) => item.patch).slice(0, INITIALLY_OPEN);
    return h(".card.list", { "data-from": items[0].path }, items.map((item) => change(base, item, opened.includes(item))));
  }
  const load = (cursor) => api(`${base}/diff`, { query: { against, path, cursor, patch: true, limit: 100 } });
  return [form, await paged(signal, 0, load, render).then((list) => [sides, list], (error) => h("p.problem", { role: "alert" }, prose(error.message)))];
}
