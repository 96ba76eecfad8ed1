// The view that lists all sandboxes.
import { create, sandboxActions } from "./actions.js";
import { badge, button, empty, h } from "./dom.js";
import { ago, bytes } from "./format.js";
import { address, api, example, heading, ifWriting, link, paged, select, stateBadge, table } from "./parts.js";

const COLUMNS = ["Name.wide", "State", "Last use", "CPU.figure.optional", "Memory.figure.optional", "Disk.figure.optional", ".optional"];

export const cpu = (cores) => (cores == null ? "–" : `${Math.round(cores * 100)}%`);

export const problemBadges = (sandbox) => [
  sandbox.failing_services.map((service) => badge(`${service} failing`, "bad")),
  sandbox.image_outdated && badge("image outdated"),
];

export async function sandboxesView({ query, signal }) {
  const search = h("input.grow", { type: "search", placeholder: "Search by name", "aria-label": "Search by name", value: query.search });
  const states = { "": "Any state", running: "Running", paused: "Paused", stopped: "Stopped" };
  const state = select({ "aria-label": "State" }, states, query.state);
  const filters = () => ({ search: search.value.trim(), state: state.value });
  const apiFilters = () => (state.value === "paused" ? { ...filters(), state: "running", paused: true } : filters());

  // Stats take a moment to sample, so the list does not wait for them.
  let stats = {};
  let sampledAt = 0;
  async function sample(sandboxes) {
    const sandbox = sandboxes.filter((item) => item.state === "running").map((item) => item.name);
    if (!sandbox.length || Date.now() < sampledAt + 1500) return;
    sampledAt = Infinity;
    stats = await api("stats", { query: { sandbox } }).catch(() => ({}));
    sampledAt = Date.now();
    if (!signal.aborted) list.refresh();
  }

  function row(sandbox) {
    const now = (sandbox.state === "running" && stats[sandbox.name]) || {};
    const labels = Object.entries(sandbox.labels).slice(0, 3).map(([key, value]) => badge(`${key}=${value}`.slice(0, 60)));
    return [
      [link(`sandboxes/${sandbox.name}`, {}, sandbox.name), sandbox.save_error && badge("not saved", "bad"), problemBadges(sandbox), labels],
      stateBadge(sandbox),
      ago(sandbox.last_used_at),
      cpu(now.cpu),
      bytes(now.memory_bytes),
      bytes(now.disk_bytes),
      sandboxActions(sandbox, ".quiet.small", () => list.refresh()),
    ];
  }

  function render(sandboxes) {
    sample(sandboxes);
    if (sandboxes.length) return table(COLUMNS, sandboxes.map(row));
    if (filters().search || filters().state) return h(".card", empty("No sandbox matches", h("p", "Try another name or state.")));
    const hint = [h("p", "Make one above, or from a terminal:"), example("sandboxd exec demo -- echo hi")];
    return h(".card", empty("No sandboxes yet", ifWriting(hint)));
  }

  const list = await paged(signal, 2000, (cursor) => api("sandboxes", { query: { ...apiFilters(), cursor, limit: 50 } }), render);
  function oninput() {
    history.replaceState(null, "", address("sandboxes", filters()));
    list.restart();
  }
  return [heading("Sandboxes", null, ifWriting(button(".primary", "New sandbox", () => create()))), h(".row", { oninput }, search, state), list];
}
