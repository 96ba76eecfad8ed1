// The Usage tab: graphs of a sandbox's CPU and memory, now and in its past sessions.
import { empty, h } from "./dom.js";
import { bytes, count, duration, moment } from "./format.js";
import { api, live, table } from "./parts.js";
import { cpu } from "./sandboxes.js";

const WINDOW_MS = 5 * 60_000;
const GAP_MS = 6000; // a line is broken where samples are further apart than this
const SESSIONS = 30;

// The daemon keeps no samples. These are the ones that the sandbox's view took, on any of its tabs.
let samples = [];

export function recordSample({ id, cpu, memory_bytes: memory }) {
  samples = samples.filter((sample) => sample.id === id && sample.at > Date.now() - WINDOW_MS);
  if (cpu != null && memory != null) samples.push({ id, cpu, memory, at: Date.now() });
}

/** Rounds up to 1, 2 or 5 times a power of ten. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

/** Creates a graph with a linear scale from 0 to at least `least`. `draw` gets a function from a value to its y, 0 to 100. */
function graph({ title, summary, values, least, format, tone, ends }, draw) {
  const top = roundUp(Math.max(least, ...values));
  const grid = [0, 50, 100].map((y) => h("svg:line", { x2: 100, y1: y, y2: y }));
  const attributes = { role: "img", "aria-label": `${title}: ${summary}`, viewBox: "0 0 100 100", preserveAspectRatio: "none" };
  return h(
    ".stack.card.padded",
    h(".row", h("h2.grow", title), h("span.hint", summary)),
    h(
      ".plot.graph",
      h(".scale", [format(top), format(top / 2), "0"].map((text) => h("span", text))),
      h(`svg:svg.${tone}`, attributes, grid, draw((value) => 100 - (100 * value) / top)),
      h(".ends", ends.map((text) => h("span", text))),
    ),
  );
}

function lineGraph(recent, key, options) {
  const [values, now] = [recent.map((sample) => sample[key]), Date.now()];
  const summary = `last ${options.format(values.at(-1))}, at most ${options.format(Math.max(...values))}`;
  return graph({ ...options, summary, values, ends: [`${WINDOW_MS / 60_000} min ago`, "now"] }, (y) => {
    const steps = recent.map((sample, n) => {
      const point = `${(100 - (100 * (now - sample.at)) / WINDOW_MS).toFixed(2)} ${y(sample[key]).toFixed(2)}`;
      return n && sample.at - recent[n - 1].at < GAP_MS ? `L${point}` : `M${point}h0`; // h0 draws a lone sample as a dot
    });
    return h("svg:path", { d: steps.join("") });
  });
}

function barGraph(sessions, key, options) {
  const values = sessions.map((session) => session[key] ?? 0);
  const slot = 100 / Math.max(sessions.length, 12);
  const bar = (y, session, n) =>
    session[key] != null &&
    h(
      "svg:rect",
      { x: 100 - (n + 0.85) * slot, width: 0.7 * slot, y: y(session[key]), height: 100 - y(session[key]) },
      h("svg:title", `${moment(session.started_at)}: ${options.format(session[key])}`),
    );
  const summary = `at most ${options.format(Math.max(...values))}`;
  return graph({ ...options, summary, values, ends: ["older", "newer"] }, (y) => sessions.map((session, n) => bar(y, session, n)));
}

const seconds = (value) => (value == null ? "–" : `${value.toLocaleString([], { maximumFractionDigits: value < 10 ? 2 : 0 })} s`);

function present({ id, state }) {
  const recent = samples.filter((sample) => sample.id === id && sample.at > Date.now() - WINDOW_MS);
  if (!recent.length) {
    const text = state === "running" ? "The first sample is being taken." : "Samples are taken only while the sandbox runs.";
    return h(".card", empty("No samples yet", h("p", text)));
  }
  return h(
    ".columns",
    lineGraph(recent, "cpu", { title: "CPU", least: 0.1, format: cpu, tone: "stored" }),
    lineGraph(recent, "memory", { title: "Memory", least: 1e6, format: bytes, tone: "logical" }),
  );
}

function past(sessions) {
  if (!sessions.length) return h(".card", empty("No session has ended yet", h("p", "A session lasts from a start until the next stop.")));
  const length = (session) => duration((new Date(session.ended_at) - new Date(session.started_at)) / 1000);
  const row = (session) => [moment(session.started_at), length(session), seconds(session.cpu_seconds), bytes(session.peak_memory_bytes)];
  return [
    h("p.hint", `The last ${count(sessions.length, "session")}. A session whose container died may have no figures.`),
    h(
      ".columns",
      barGraph(sessions, "cpu_seconds", { title: "CPU time", least: 1, format: seconds, tone: "stored" }),
      barGraph(sessions, "peak_memory_bytes", { title: "Peak memory", least: 1e6, format: bytes, tone: "logical" }),
    ),
    table(["Started.wide", "Length.figure.optional", "CPU time.figure", "Peak memory.figure"], sessions.map(row)),
  ];
}

export function usageTab(context) {
  const { path, signal } = context;
  const endedSessions = async () => (await api(`${path}/sessions`, { query: { limit: SESSIONS + 1 } })).items.filter((item) => item.ended_at);
  return Promise.all([
    h("div", h("h2", "Now"), h("p.hint", "Brief samples, taken about every 1.5 s while this sandbox's page is open. 100% is one core.")),
    live(signal, 1000, () => present(context.sandbox)),
    h("h2", "Past sessions"),
    live(signal, 3000, async () => past((await endedSessions()).slice(0, SESSIONS))),
  ]);
}
