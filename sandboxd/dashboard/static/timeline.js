// The Timeline tab: a sandbox's turns, commands, snapshots and stops, newest first, with the paths that changed.
import { changesLink } from "./changes.js";
import { outcome } from "./commands.js";
import { pathList } from "./diff.js";
import { badge, empty, h } from "./dom.js";
import { count } from "./format.js";
import { api, entry, go, link, paged } from "./parts.js";

const COMMANDS_SHOWN = 3; // a longer run of commands is folded

/** Splits items into runs of commands, and single other items. */
function runs(items) {
  const found = [];
  for (const item of items) {
    if (item.kind === "command" && found.at(-1)?.[0].kind === "command") found.at(-1).push(item);
    else found.push([item]);
  }
  return found;
}

const commandLine = ({ text, detail, command }) =>
  h(".row.command", h("code.clip", { title: text }, `$ ${text}`), command.exit_code !== 0 && outcome(command), h("span.hint.clip", detail));

export async function timelineTab(context) {
  const { name, path, signal } = context;
  // What the user has opened and chosen outlives each refresh.
  const [opened, chosen] = [new Set(), new Set()];

  function commands(run) {
    if (run.length <= COMMANDS_SHOWN) return run.map(commandLine);
    const [{ id }, failed] = [run.at(-1), run.filter((item) => item.command.exit_code).length];
    const who = [...new Set(run.map((item) => item.detail))].filter(Boolean).join(", ");
    const ontoggle = ({ target }) => (target.open ? opened.add(id) : opened.delete(id));
    const summary = h("summary", count(run.length, "command"), failed > 0 && `, of which ${failed} failed`, " ", h("span.hint", who));
    return h("details", { "data-id": id, open: opened.has(id), ontoggle }, summary, run.map(commandLine));
  }

  function point({ changes: { snapshot } }) {
    const box = h("input", { type: "checkbox", value: snapshot, "aria-label": `Compare snapshot ${snapshot.slice(0, 8)}` });
    return h("label.hint", { title: "Tick two rows to compare the files as they were after each" }, Object.assign(box, { checked: chosen.has(snapshot) }), "Compare");
  }

  function row(run) {
    const [item] = run;
    if (item.kind === "command") return entry("commands", item.at, commands(run));
    const { kind, text, label, detail, changes } = item;
    const title = kind === "turn" ? [badge("turn", "good"), " ", h("strong.prompt", text)] : text;
    const links = changes && h(".row", changes.items.length > 0 && changesLink(name, changes, "Show changes"), link(`snapshots/${changes.snapshot}/files`, {}, "Browse files"), point(item));
    return entry(kind, item.at, h("p", title, " ", label && badge(label, "good")), detail && h("p.hint", detail), changes && pathList(changes), links);
  }

  async function onchange({ target: { checked, value } }) {
    if (checked) chosen.add(value);
    else chosen.delete(value);
    if (chosen.size < 2) return;
    const snapshots = await Promise.all([...chosen].map((id) => api(`snapshots/${id}`)));
    const [against, to] = snapshots.sort((a, b) => new Date(a.created_at) - new Date(b.created_at));
    go(`${path}/changes`, { against: against.id, to: to.id });
  }

  // Asking a paused sandbox for its commands costs it CPU, for which it would be stopped. So ask again only after a change.
  let last = {};
  async function load(cursor) {
    const { state, paused, snapshot, last_used_at: used } = context.sandbox;
    const key = JSON.stringify([cursor, state, paused, snapshot, used]);
    if (key !== last.key || (state !== "stopped" && !paused)) last = { key, page: await api(`${path}/timeline`, { query: { cursor, limit: 50 } }) };
    return last.page;
  }

  const render = (items) =>
    items.length ? h("ol.timeline.card", runs(items).map(row)) : h(".card", empty("It has never run", h("p", "Its first command starts it.")));
  const list = await paged(signal, 3000, load, render);
  const links = h(".row.periods", link(`${path}/changes`, {}, "What changed in the last 12 hours?"), link("snapshots", { sandbox: name }, "All its snapshots, and their sizes"));
  return Object.assign(h(".stack", { onchange }, links, list), { refresh: list.refresh });
}
