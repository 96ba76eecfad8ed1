// One sandbox. Nothing that is shown here wakes it, or counts as use.
import { sandboxActions } from "./actions.js";
import { commandsTab } from "./commands.js";
import { badge, h, toast } from "./dom.js";
import { ago, bytes } from "./format.js";
import { networkTab, previewsTab } from "./network.js";
import { action, api, facts, go, heading, live, stateBadge, tabs } from "./parts.js";
import { cpu } from "./sandboxes.js";
import { servicesTab } from "./services.js";
import { timelineTab } from "./timeline.js";

const TABS = { timeline: timelineTab, commands: commandsTab, services: servicesTab, previews: previewsTab, network: networkTab };

export async function sandboxView({ id: name, tab, signal }) {
  const path = `sandboxes/${name}`;
  const context = { name, path, signal, sandbox: await api(path) };
  let figures = {};

  async function snapshot() {
    const taken = await api(`${path}/snapshots`, { method: "POST" });
    toast(`Took snapshot ${taken.id.slice(0, 8)}.`);
    await Promise.all([summary.refresh(), content.refresh?.()]);
  }
  const changed = (gone) => (gone ? go("sandboxes") : summary.refresh());
  const within = (used, most) => [used, " ", h("span.hint", most)];

  async function render() {
    const sandbox = (context.sandbox = await api(path));
    const running = sandbox.state === "running";
    if (running) api("stats", { query: { sandbox: name } }).then((all) => (figures = all[name] ?? {}), () => {});
    const now = running ? figures : {};
    const labels = Object.entries(sandbox.labels).map(([key, value]) => badge(`${key}=${value}`));
    return [
      heading(name, [stateBadge(sandbox.state), labels], action("", "Snapshot", name, snapshot), sandboxActions(sandbox, "", changed)),
      sandbox.save_error && h("p.problem", `Its newest files are not saved. ${sandbox.save_error}`),
      facts({
        "Last use": ago(sandbox.last_used_at),
        Saved: ago(sandbox.saved_at),
        CPU: within(cpu(now.cpu), `of ${cpu(sandbox.cpus)}`),
        Memory: within(bytes(now.memory_bytes), `of ${sandbox.memory_mb.toLocaleString()} MiB`),
        Disk: within(bytes(now.disk_bytes), sandbox.disk_mb && `of ${sandbox.disk_mb.toLocaleString()} MiB`),
        Image: sandbox.image,
      }),
    ];
  }

  tab = Object.hasOwn(TABS, tab) ? tab : "timeline";
  const [summary, content] = await Promise.all([live(signal, 1500, render), TABS[tab](context)]);
  return [summary, tabs(path, Object.keys(TABS), tab), content];
}
