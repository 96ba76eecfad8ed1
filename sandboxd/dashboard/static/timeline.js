// The Timeline tab: a sandbox's sessions and snapshots, newest first.
import { badge, button, empty, h } from "./dom.js";
import { ago, bytes, duration, moment } from "./format.js";
import { api, link, live, snapshotLink } from "./parts.js";

const ORIGINS = { created: "Started in a new container", restarted: "Woke in its kept container", restored: "Woke from its snapshot" };
const ENDINGS = {
  stopped: "Stopped",
  idle: "Went idle",
  capacity: "Stopped to make room",
  memory: "Stopped while paused, to free memory",
  ran_while_paused: "Stopped, since it used CPU while paused",
  rollback: "Stopped for a rollback",
  drained: "Stopped, since its pod was being deleted",
  recovered: "Stopped after a recovery",
  crashed: "Its container died, and kept its files",
  lost: "Its container was lost",
};

export function entry(kind, when, ...content) {
  return h(`li.${kind}`, h(".grow", content), ago(when));
}

export const describe = (snapshot) => [
  " ",
  snapshot.label && [badge(snapshot.label, "good"), " "],
  h("span.hint", `${snapshot.reason}, added ${bytes(snapshot.stored_bytes)}`),
];

function* sessionEvents(session) {
  yield [session.started_at, "session", ORIGINS[session.origin] ?? session.origin];
  if (!session.ended_at) return;
  const used = [`after ${duration((new Date(session.ended_at) - new Date(session.started_at)) / 1000)}`];
  if (session.cpu_seconds != null) used.push(`${duration(session.cpu_seconds)} of CPU`);
  if (session.peak_memory_bytes) used.push(`at most ${bytes(session.peak_memory_bytes)} of memory`);
  const loss = session.lost_since && h("p.bad", `What happened after ${moment(session.lost_since)} is in no snapshot.`);
  const content = [ENDINGS[session.end_reason] ?? session.end_reason, " ", h("span.hint", used.join(", ")), loss];
  yield [session.ended_at, loss ? "lost" : "session", content];
}

export async function timelineTab({ name, path, signal }) {
  let limit = 30;
  const more = () => ((limit = Math.min(1000, limit * 4)), element.refresh());
  const element = await live(signal, 2000, async () => {
    const [sessions, snapshots] = await Promise.all(["sessions", "snapshots"].map((kind) => api(`${path}/${kind}`, { query: { limit } })));
    const events = [
      ...sessions.items.flatMap((session) => [...sessionEvents(session)]),
      ...snapshots.items.map((item) => [item.created_at, "snapshot", ["Snapshot ", snapshotLink(item.id), describe(item)]]),
    ].sort((a, b) => new Date(b[0]) - new Date(a[0]));
    if (!events.length) return h(".card", empty("It has never run", h("p", "Its first command starts it.")));
    const older = limit < 1000 && events.length > limit && button(".small", "Show older", more);
    return [
      h("ol.timeline.card", events.slice(0, limit).map(([when, kind, content]) => entry(kind, when, content))),
      h(".row", older, link("snapshots", { sandbox: name }, "All its snapshots, and their sizes")),
    ];
  });
  return element;
}
