// The Settings tab: shows a sandbox's settings, and saves those that the user has changed. Saving does not wake the sandbox.
import { fill, h, toast } from "./dom.js";
import { jsonEditor, linesEditor, mapEditor, numberEditor, rowsEditor } from "./editors.js";
import { moment } from "./format.js";
import { api, facts, grant, ifWriting, prose, select } from "./parts.js";

const NAME_AND_VALUE = [{ title: "Name" }, { title: "Value", multiline: true }];
const MODES = { public: "Any public address", allowlist: "Only the allowed destinations", none: "Nothing" };

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const readAll = (editors) => Object.fromEntries(Object.entries(editors).map(([key, editor]) => [key, editor.read()]));
const elementsOf = (editors) => Object.values(editors).map((editor) => editor.element);

function retentionEditor(retention) {
  const parts = {
    all: numberEditor("Keep all for (seconds)", retention.all),
    hourly: numberEditor("Keep hourly for (seconds)", retention.hourly),
    daily: numberEditor("Keep daily for (seconds)", retention.daily),
    count: numberEditor("Keep at most", retention.count, { ifEmpty: "No limit", step: 1 }),
  };
  return { element: elementsOf(parts), read: () => readAll(parts) };
}

function networkEditor(network) {
  if (network.mode === "direct") {
    return { element: h("p.muted", "The mode is direct, with no proxy. That cannot be changed after creation."), read: () => network };
  }
  const mode = select({ disabled: grant.read_only, onchange }, MODES, network.mode);
  const allow = linesEditor("Allowed destinations", network.allow, "One on each line: example.com, *.example.com or a CIDR, with an optional port.");
  const peers = mapEditor("peer", [{ title: "Host name" }, { title: "Sandbox" }], network.peers);
  function onchange() {
    allow.element.hidden = mode.value !== "allowlist";
  }
  onchange();
  return {
    element: [h("label", "May connect to", mode), allow.element, peers.element],
    read: () => ({ mode: mode.value, allow: allow.element.hidden ? [] : allow.read(), peers: peers.read() }),
  };
}

/** The daemon never returns a secret's value. A secret that is sent without one keeps its value. */
function secretsEditor(secrets) {
  const columns = [{ title: "Name" }, { title: "Domain" }, { title: "Header" }];
  if (!grant.read_only) columns.push({ title: "New value", type: "password", autocomplete: "new-password" });
  const { element, read } = rowsEditor("secret", columns, Object.entries(secrets).map(([name, rule]) => [name, rule.domain, rule.header]));
  const entry = ([name, domain, header, value]) => [name, { domain, header: header || undefined, value: value || undefined }];
  return { element, read: () => Object.fromEntries(read().map(entry)) };
}

/** Returns the form's sections: a title, a hint, and the editors by the name of their setting. */
function sectionsOf(sandbox) {
  const number = (key, label, options) => ({ [key]: numberEditor(label, sandbox[key], options) });
  const unenforced = sandbox.unenforced_limits.length > 0 && `The container engine cannot enforce ${sandbox.unenforced_limits.join(", ")}.`;
  const limits = {
    ...number("cpus", "CPU (cores)"),
    ...number("memory_mb", "Memory (MiB)", { step: 1 }),
    ...number("disk_mb", "Disk (MiB)", { ifEmpty: "No limit", step: 1 }),
  };
  const idle = {
    ...number("idle_timeout", "Pause after (seconds)", { ifEmpty: "Never", hint: "Counted from the last use." }),
    ...number("pause_for", "Stay paused for (seconds)", { hint: "The sandbox is then stopped. With 0 it is stopped instead of paused." }),
    ...number("max_unattended", "Background work (seconds)", { hint: "How long background work may keep the sandbox running." }),
    ...number("delete_after", "Delete after (seconds)", { ifEmpty: "Never", hint: "Deletes the sandbox and its files when it is unused for this long." }),
  };
  const snapshots = {
    ...number("snapshot_interval", "Save within (seconds)", { ifEmpty: "Only at a stop" }),
    retention: retentionEditor(sandbox.retention),
  };
  const secretsHint = ["Headers that are added to HTTPS requests to a domain. Values are never shown.", ifWriting(" Leave a value empty to keep it.")];
  const services = jsonEditor("Services as JSON", sandbox.services, 'For example {"web": {"command": "npm start"}}');
  return [
    { title: "Limits", hint: unenforced, editors: limits, layout: ".fields" },
    { title: "When the sandbox is idle", editors: idle, layout: ".fields" },
    { title: "Snapshots", hint: "The latest snapshot and labelled snapshots are always kept.", editors: snapshots, layout: ".fields" },
    { title: "Environment", editors: { env: mapEditor("variable", NAME_AND_VALUE, sandbox.env) } },
    { title: "Labels", editors: { labels: mapEditor("label", NAME_AND_VALUE, sandbox.labels) } },
    { title: "Network", editors: { network: networkEditor(sandbox.network) } },
    { title: "Secrets", hint: secretsHint, editors: { secrets: secretsEditor(sandbox.secrets) } },
    { title: "Services", editors: { services } },
  ];
}

/** Shows the settings that this tab cannot change. */
function fixedSettings({ created_at: createdAt, persistent, template, from_snapshot: snapshot, source, on_create: script, deadline }) {
  const pairs = {
    Created: moment(createdAt),
    Persistent: persistent ? "Yes" : "No, a stop deletes it",
    Template: template,
    "From snapshot": snapshot,
    Source: source?.url,
    Deadline: deadline && `${deadline.action} after ${deadline.seconds.toLocaleString()} s of running`,
  };
  return [
    facts(Object.fromEntries(Object.entries(pairs).filter(([, value]) => value))),
    script && h(".card.list", h("details", h("summary", "The script that ran at creation"), h("pre.file", { tabindex: 0 }, script))),
  ];
}

/** Sends `changes`, which were made to the settings in `loaded`. Resolves to the changed sandbox. */
async function save(path, loaded, changes) {
  // A setting is replaced whole, so saving a stale form would undo what someone else has changed in that setting.
  const current = await api(path);
  if (current.id !== loaded.id) throw new Error("This sandbox was deleted, and a new one has its name. Reload the page.");
  const stale = Object.keys(changes).find((key) => !same(current[key], loaded[key]));
  if (stale) throw new Error(`\`${stale}\` was changed elsewhere after this page was loaded. Reload the page, and make your change again.`);
  // The API sets `pause_for` to 0 when it gets `idle_timeout` alone.
  const kept = "idle_timeout" in changes && current.pause_for > 0 && { pause_for: current.pause_for };
  return api(path, { method: "PATCH", body: { ...kept, ...changes } });
}

export function settingsTab({ path, sandbox }) {
  const [fields, failure] = [h(".stack"), h("p.problem", { role: "alert" })];
  const submit = h("button.primary", "Save changes");
  const footer = h(".stack.card.save", failure, h(".row", h("p.hint.title", "Changes take effect at once. Saving does not wake the sandbox."), submit));
  let editors, initial;

  function draw() {
    const sections = sectionsOf(sandbox);
    editors = Object.assign({}, ...sections.map((section) => section.editors));
    initial = readAll(editors);
    const card = ({ title, hint, editors, layout = ".stack" }) =>
      h("section.stack.card.padded", { "aria-label": title }, h("div", h("h2", title), hint && h("p.hint", hint)), h(layout, elementsOf(editors)));
    fill(fields, sections.map(card));
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (grant.read_only || submit.ariaBusy) return;
    submit.ariaBusy = "true";
    fill(failure);
    try {
      const changed = Object.entries(readAll(editors)).filter(([key, value]) => !same(value, initial[key]));
      if (changed.length) {
        sandbox = await save(path, sandbox, Object.fromEntries(changed));
        draw();
        submit.focus({ preventScroll: true });
      }
      toast(changed.length ? `Saved ${changed.map(([key]) => key).join(", ")}.` : "Nothing has changed.");
    } catch (error) {
      fill(failure, prose(error.message));
    }
    submit.ariaBusy = null;
  }

  draw();
  return [fixedSettings(sandbox), h("form.stack.settings", { onsubmit }, fields, ifWriting(footer))];
}
