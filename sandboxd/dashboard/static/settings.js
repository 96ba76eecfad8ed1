// The Settings tab: shows a sandbox's settings, and saves those that the user has changed. Saving does not wake the sandbox.
import { button, fill, h, toast } from "./dom.js";
import { durationEditor, jsonEditor, linesEditor, mapEditor, numberEditor, rowsEditor } from "./editors.js";
import { moment } from "./format.js";
import { api, facts, grant, ifWriting, prose, select } from "./parts.js";

const NAME_AND_VALUE = [{ title: "Name" }, { title: "Value", multiline: true }];
const MODES = { public: "Any public address", allowlist: "Only the allowed destinations", none: "Nothing" };

// The forms with unsaved edits, by their sandbox's id. The user finds them again after visiting another view.
const drafts = new Map();
addEventListener("beforeunload", (event) => [...drafts.values()].some((form) => form.isConnected) && event.preventDefault());

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const readAll = (editors) => Object.fromEntries(Object.entries(editors).map(([key, editor]) => [key, editor.read()]));
const elementsOf = (editors) => Object.values(editors).map((editor) => editor.element);

function retentionEditor(retention) {
  const parts = {
    all: durationEditor("Keep all for", retention.all),
    hourly: durationEditor("Keep hourly for", retention.hourly),
    daily: durationEditor("Keep daily for", retention.daily),
    count: numberEditor("Keep at most", retention.count, { ifEmpty: "No limit", step: 1 }),
  };
  return { element: elementsOf(parts), read: () => readAll(parts) };
}

function networkEditor(network) {
  if (network.mode === "direct") {
    return { element: h("p.muted", "The mode is direct, with no proxy. That cannot be changed after creation."), read: () => network };
  }
  const mode = select({ disabled: grant.read_only, oninput }, MODES, network.mode);
  const allow = linesEditor("Allowed destinations", network.allow, "One on each line: example.com, *.example.com or a CIDR, with an optional port.");
  const peers = mapEditor("peer", [{ title: "Host name" }, { title: "Sandbox" }], network.peers);
  function oninput() {
    allow.element.hidden = mode.value !== "allowlist";
  }
  oninput();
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
  const duration = (key, label, options) => ({ [key]: durationEditor(label, sandbox[key], options) });
  const unenforced = sandbox.unenforced_limits.length > 0 && `The container engine cannot enforce ${sandbox.unenforced_limits.join(", ")}.`;
  const limits = {
    ...number("cpus", "CPU (cores)"),
    ...number("memory_mb", "Memory (MiB)", { step: 1 }),
    ...number("disk_mb", "Disk (MiB)", { ifEmpty: "No limit", step: 1 }),
  };
  const idle = {
    ...duration("idle_timeout", "Pause after", { ifEmpty: "Never", hint: "Counted from the last use." }),
    ...duration("pause_for", "Stay paused for", { hint: "The sandbox is then stopped. With 0 it is stopped instead of paused." }),
    ...duration("max_unattended", "Background work", { hint: "How long background work may keep the sandbox running." }),
    ...duration("delete_after", "Delete after", { ifEmpty: "Never", usualUnit: "days", hint: "Deletes the sandbox and its files when it is unused for this long." }),
  };
  const snapshots = {
    ...duration("snapshot_interval", "Save within", { ifEmpty: "At a stop" }),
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
  if (stale) throw new Error(`\`${stale}\` was changed elsewhere after this page was loaded. Discard your changes, and make them again.`);
  // The API sets `pause_for` to 0 when it gets `idle_timeout` alone.
  const kept = "idle_timeout" in changes && current.pause_for > 0 && { pause_for: current.pause_for };
  return api(path, { method: "PATCH", body: { ...kept, ...changes } });
}

function settingsForm(path, sandbox) {
  const [fields, failure, status] = [h(".stack"), h("p.problem", { role: "alert" }), h("p.hint.title")];
  const submit = h("button.primary", "Save changes");
  const discard = button("", "Discard changes", async () => show(await api(path).catch(() => sandbox)));
  const footer = h(".stack.card.save", failure, h(".row", status, discard, submit));
  const form = h("form.stack.settings", { onsubmit, oninput: trackEdits, onclick: trackEdits }, fields, ifWriting(footer));
  let editors, initial;

  const changes = () => Object.entries(readAll(editors)).filter(([key, value]) => !same(value, initial[key]));

  function isEdited() {
    try {
      return changes().length > 0;
    } catch {
      return true; // only an edit can make a field unreadable
    }
  }

  function trackEdits() {
    discard.hidden = !isEdited();
    if (discard.hidden) drafts.delete(sandbox.id);
    else drafts.set(sandbox.id, form);
    fill(status, discard.hidden ? "Saved changes take effect at once, and do not wake the sandbox." : "You have unsaved changes.");
  }

  function show(current) {
    drafts.delete(sandbox.id);
    sandbox = current;
    const sections = sectionsOf(sandbox);
    editors = Object.assign({}, ...sections.map((section) => section.editors));
    initial = readAll(editors);
    const card = ({ title, hint, editors, layout = ".stack" }) =>
      h("section.stack.card.padded", { "aria-label": title }, h("div", h("h2", title), hint && h("p.hint", hint)), h(layout, elementsOf(editors)));
    fill(fields, sections.map(card));
    fill(failure);
    trackEdits();
    submit.focus({ preventScroll: true });
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (grant.read_only || submit.ariaBusy) return;
    submit.ariaBusy = "true";
    fill(failure);
    try {
      const changed = changes();
      if (changed.length) show(await save(path, sandbox, Object.fromEntries(changed)));
      toast(changed.length ? `Saved ${changed.map(([key]) => key).join(", ")}.` : "Nothing has changed.");
    } catch (error) {
      fill(failure, prose(error.message));
    }
    submit.ariaBusy = null;
  }

  show(sandbox);
  return form;
}

export const settingsTab = ({ path, sandbox }) => [fixedSettings(sandbox), drafts.get(sandbox.id) ?? settingsForm(path, sandbox)];
