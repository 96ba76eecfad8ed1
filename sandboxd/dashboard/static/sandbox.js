// The view of one sandbox. Showing it neither wakes the sandbox nor resets its idle timer.
import { sandboxActions } from "./actions.js";
import { badge, h, toast } from "./dom.js";
import { ago, bytes, count } from "./format.js";
import { action, api, facts, go, grant, heading, lazy, live, stateBadge, tabs } from "./parts.js";
import { cpu, problemBadges } from "./sandboxes.js";
import { recordSample, usageTab } from "./usage.js";

const TABS = {
  timeline: lazy("timeline", "timelineTab"),
  changes: lazy("changes", "sandboxChangesTab"),
  files: lazy("files", "sandboxFilesTab"),
  history: lazy("history", "historyTab"),
  commands: lazy("commands", "commandsTab"),
  terminal: lazy("terminal", "terminalTab"),
  services: lazy("services", "servicesTab"),
  previews: lazy("network", "previewsTab"),
  network: lazy("network", "networkTab"),
  usage: usageTab,
  settings: lazy("settings", "settingsTab"),
};

// Cached across views, so that the stats do not go blank when the tab changes.
let sampled = {};

const limit = (mib) => (mib % 1024 ? `${mib.toLocaleString()} MiB` : `${mib / 1024} GiB`);

export async function sandboxView({ id: name, tab, query, signal }) {
  const path = `sandboxes/${name}`;
  const context = { name, path, query, signal, sandbox: await api(path) };
  let sampledAt = 0;

  async function snapshot() {
    const taken = await api(`${path}/snapshots`, { method: "POST" });
    toast(`Took snapshot ${taken.id.slice(0, 8)}.`);
    await Promise.all([summary.refresh(), content.refresh?.()]);
  }
  const changed = (gone) => (gone ? go("sandboxes") : summary.refresh());
  const usageOf = (used, show, maximum) =>
    used == null ? h("span.hint", maximum ? `up to ${maximum}` : "no limit") : [show(used), " ", maximum && h("span.hint", `of ${maximum}`)];

  // Stats take a moment to sample, so the view does not wait for them.
  async function sample({ id }) {
    if (Date.now() < sampledAt + 1000) return;
    const first = sampled.id !== id;
    sampledAt = Infinity;
    const stats = await api("stats", { query: { sandbox: name } }).catch(() => ({}));
    if (signal.aborted) return;
    [sampled, sampledAt] = [{ ...stats[name], id }, Date.now()];
    recordSample(sampled);
    if (first) (await summaryReady).refresh();
  }

  async function render() {
    const sandbox = (context.sandbox = await api(path));
    const running = sandbox.state === "running";
    if (running) sample(sandbox);
    const now = running && sampled.id === sandbox.id ? sampled : {};
    const labels = Object.entries(sandbox.labels).map(([key, value]) => badge(`${key}=${value}`));
    return [
      heading(name, [stateBadge(sandbox), problemBadges(sandbox), labels], action("", "Snapshot", name, snapshot), sandboxActions(sandbox, "", changed)),
      sandbox.save_error && h("p.problem", `Its newest files are not saved. ${sandbox.save_error}`),
      facts({
        "Last use": ago(sandbox.last_used_at),
        Saved: ago(sandbox.saved_at),
        CPU: usageOf(now.cpu, cpu, now.cpu == null ? count(sandbox.cpus, "core") : cpu(sandbox.cpus)),
        Memory: usageOf(now.memory_bytes, bytes, limit(sandbox.memory_mb)),
        Disk: usageOf(now.disk_bytes, bytes, sandbox.disk_mb && limit(sandbox.disk_mb)),
        Image: h("code.clip", { title: sandbox.image }, sandbox.image),
      }),
    ];
  }

  const usable = Object.keys(TABS).filter((key) => key !== "terminal" || !grant.read_only);
  tab = usable.includes(tab) ? tab : "timeline";
  const summaryReady = live(signal, 1500, render);
  const [summary, content] = await Promise.all([summaryReady, TABS[tab](context)]);
  const listed = usable.filter((key) => key !== "history"); // a path's history belongs to the Files tab
  return [summary, tabs(path, listed, tab === "history" ? "files" : tab), content];
}
