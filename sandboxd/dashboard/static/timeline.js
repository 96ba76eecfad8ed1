// The Timeline tab: a sandbox's turns, commands, snapshots and stops, newest first, with the paths that changed.
import { changesLink } from "./changes.js";
import { outcome } from "./commands.js";
import { pathList } from "./diff.js";
import { badge, empty, h } from "./dom.js";
import { ago, count } from "./format.js";
import { api, go, link, paged } from "./parts.js";

const COMMANDS_SHOWN = 3; // a longer run of commands is folded

export function entry(kind, when, ...content) {
  return h(`li.${kind}`, h(".grow", content), ago(when));
}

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

export async function timelineTab({ name, path, signal }) {
  // What the user has opened and chosen outlives each refresh. `chosen` has the time of each snapshot.
  const [opened, chosen] = [new Set(), new Map()];

  function commands(run) {
    if (run.length <= COMMANDS_SHOWN) return run.map(commandLine);
    const [{ id }, failed] = [run.at(-1), run.filter((item) => item.command.exit_code).length];
    const who = [...new Set(run.map((item) => item.detail))].filter(Boolean).join(", ");
    const ontoggle = ({ target }) => (target.open ? opened.add(id) : opened.delete(id));
    const summary = h("summary", count(run.length, "command"), failed > 0 && `, of which ${failed} failed`, " ", h("span.hint", who));
    return h("details", { "data-id": id, open: opened.has(id), ontoggle }, summary, run.map(commandLine));
  }

  function point({ at, changes: { snapshot } }) {
    const box = h("input", { type: "checkbox", value: snapshot, "data-at": at, "aria-label": `Compare snapshot ${snapshot.slice(0, 8)}` });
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

  function onchange({ target: { checked, value, dataset } }) {
    if (checked) chosen.set(value, new Date(dataset.at));
    else chosen.delete(value);
    if (chosen.size < 2) return;
    const [against, to] = [...chosen.keys()].sort((a, b) => chosen.get(a) - chosen.get(b));
    go(`${path}/changes`, { against, to });
  }

  const render = (items) =>
    items.length ? h("ol.timeline.card", runs(items).map(row)) : h(".card", empty("It has never run", h("p", "Its first command starts it.")));
  const list = await paged(signal, 3000, (cursor) => api(`${path}/timeline`, { query: { cursor, limit: 50 } }), render);
  const links = h(".row.periods", link(`${path}/changes`, {}, "What changed in the last 12 hours?"), link("snapshots", { sandbox: name }, "All its snapshots, and their sizes"));
  return Object.assign(h(".stack", { onchange }, links, list), { refresh: list.refresh });
}
