// The view that lists events, newest first.
import { badge, empty, h } from "./dom.js";
import { ago } from "./format.js";
import { address, api, heading, isName, link, paged, select, snapshotLink, table } from "./parts.js";

// Every type of event, with the tone of its badge.
const TONES = {
  "sandbox.created": "good",
  "sandbox.started": "good",
  "sandbox.paused": "muted",
  "sandbox.resumed": "good",
  "sandbox.stopped": "muted",
  "sandbox.lost": "bad",
  "sandbox.upgraded": "warn",
  "sandbox.deleted": "warn",
  "snapshot.created": "muted",
  "snapshot.failed": "bad",
  "service.failing": "bad",
  "command.finished": "muted",
};

function detail([key, value]) {
  const isSnapshot = key.endsWith("snapshot") && isName(value);
  const text = typeof value === "string" ? value : JSON.stringify(value);
  return h("span", h("span.muted", `${key.replaceAll("_", " ")} `), isSnapshot ? snapshotLink(text) : text);
}

function row({ type, sandbox, at, data }) {
  const details = Object.entries(data).filter(([, value]) => value != null).map(detail);
  return [[badge(type, TONES[type]), " ", link(`sandboxes/${sandbox}`, {}, sandbox), h("p.details", details)], ago(at)];
}

export async function eventsView({ query, signal }) {
  const sandbox = h("input.grow", { type: "search", placeholder: "A sandbox's full name", "aria-label": "Sandbox", value: query.sandbox });
  const type = select({ "aria-label": "Type" }, { "": "Any type", ...Object.fromEntries(Object.keys(TONES).map((key) => [key, key])) }, query.type);
  const filters = () => ({ sandbox: sandbox.value.trim(), type: type.value });

  function load(cursor) {
    if (filters().sandbox && !isName(filters().sandbox)) return { items: [] };
    return api("events", { query: { ...filters(), newest_first: true, cursor, limit: 50 } });
  }
  function render(events) {
    if (events.length) return table(["Event.wide", "When"], events.map(row));
    if (filters().sandbox || filters().type) return h(".card", empty("No event matches", h("p", "Enter a sandbox's full name, or try another type.")));
    return h(".card", empty("No events yet", h("p", "They appear here as sandboxes start, stop and are saved.")));
  }

  const list = await paged(signal, 2000, load, render);
  function oninput() {
    history.replaceState(null, "", address("events", filters()));
    list.restart();
  }
  return [heading("Events"), h(".row", { oninput }, sandbox, type), list];
}
