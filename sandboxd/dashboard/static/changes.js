// The difference between two snapshots.
import { badge, button, empty, fill, h } from "./dom.js";
import { moment } from "./format.js";
import { api, go, link, paged, prose, snapshotLink } from "./parts.js";

const TONES = { added: "good", modified: "warn", deleted: "bad" };
const LINE_TONES = { "+": "good", "-": "bad", "@": "hunk" };
const OPEN_AT_FIRST = 8;
const LINES_AT_FIRST = 400;

function coloured(patch) {
  const lines = patch.split("\n").slice(2, -1);
  const draw = (some) => some.map((line) => h(`span.${LINE_TONES[line[0]] ?? ""}`, line));
  const rest = button(".quiet.small", `Show all ${lines.length.toLocaleString()} lines`, () => fill(element, draw(lines)));
  const element = h("pre.patch", draw(lines.slice(0, LINES_AT_FIRST)), lines.length > LINES_AT_FIRST && rest);
  return element;
}

function change(base, { path, change, type, patch }, open) {
  const where = change !== "deleted" && link(`${base}/files`, { path }, "Open it");
  const why = type !== "file" ? `A ${type}.` : patch === "" ? "No line differs." : "Not text, or over 1 MiB.";
  const body = () => (patch ? coloured(patch) : h("p.hint.padded", why, " ", where));
  const ontoggle = () => element.children.length < 2 && element.append(body());
  const summary = h("summary", h("code.grow.crumbs", path || "/", type === "directory" && path && "/"), badge(change, TONES[change]));
  const element = h("details", { open, ontoggle }, summary);
  return element;
}

/** The console shows the start of an id, so that is what people type. */
async function whole(id, known) {
  if (!id || id.length >= known[0].id.length) return id;
  const among = (snapshots) => snapshots.filter((each) => each.id.startsWith(id));
  const found = among(known).length ? among(known) : among((await api("snapshots", { query: { limit: 1000 } })).items);
  return new Set(found.map((each) => each.id)).size === 1 ? found[0].id : id;
}

export async function changesTab({ snapshot, path: base, query: { against, path }, signal }) {
  const others = await api("snapshots", { query: { sandbox: snapshot.sandbox, limit: 100 } });
  against = await whole(against, [snapshot, ...others.items]);
  const option = (each) => h("option", { value: each.id }, [each.label, moment(each.created_at)].filter(Boolean).join(", "));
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
    h("datalist", { id: "others" }, others.items.filter((each) => each.id !== snapshot.id).map(option)),
    h("input.title", { name: "path", value: path, placeholder: "Below any path", "aria-label": "Below the path" }),
    h("button", "Compare"),
  );
  function render(items) {
    if (!items.length) return h(".card", empty("No differences", h("p", "Times alone, and sandboxd's own notes, do not count.")));
    const opened = items.filter((each) => each.patch).slice(0, OPEN_AT_FIRST);
    return h(".card.list", { "data-from": items[0].path }, items.map((each) => change(base, each, opened.includes(each))));
  }
  const load = (cursor) => api(`${base}/diff`, { query: { against, path, cursor, patch: true, limit: 100 } });
  return [form, await paged(signal, 0, load, render).then((list) => [sides, list], (error) => h("p.problem", { role: "alert" }, prose(error.message)))];
}
