// A box to run a command, and the commands of the last day.
import { badge, button, empty, fill, h, problem } from "./dom.js";
import { ago, duration, following, plain } from "./format.js";
import { lines, poll, request } from "./http.js";
import { action, api, grant, ifWriting } from "./parts.js";

const SHOWN = 200_000; // characters of output
const LISTED = 50;

function outcome({ state, exit_code: code, timed_out: late }) {
  if (code == null) return badge(state, "warn");
  return badge(late ? "timed out" : `exit ${code}`, code ? "bad" : "good");
}

export function showOutput(box, text) {
  const cut = text.length > SHOWN ? "[Only the end is shown.]\n" : "";
  const shown = cut + plain(text.slice(-SHOWN)) || "No output.";
  if (box.textContent !== shown) following(box, () => fill(box, shown));
}

export const terminal = (label) => h("pre.terminal", { tabindex: 0, "aria-label": label });

const kill = (path, id) => api(`${path}/commands/${encodeURIComponent(id)}/signal`, { method: "POST", body: { signal: "SIGKILL" } });

function runner(path, signal, done) {
  const input = h("textarea.grow.mono", { rows: 1, placeholder: "ls -la", "aria-label": "Command", spellcheck: "false", onkeydown });
  const [run, result] = [h("button.primary", "Run"), h(".stack", { hidden: true })];
  const form = h("form.row", { onsubmit }, input, run);

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (run.disabled || !input.value.trim()) return;
    run.disabled = true;
    const [box, status] = [terminal("Output"), h(".row", badge("starting", "warn"))];
    fill(result, h(".card", box), status).hidden = false;
    let output = "";
    const draw = () => showOutput(box, output);
    const drawing = setInterval(() => output && draw(), 80);
    try {
      const body = { command: input.value, shell: "console", timeout: 3600, max_output: SHOWN };
      const response = await request(`/v1/${path}/exec`, { method: "POST", body, signal, headers: { accept: "application/x-ndjson" } });
      for await (const line of lines(response)) {
        const event = JSON.parse(line);
        if (event.type === "start") fill(status, badge("running", "warn"), button(".small", "Kill", () => kill(path, event.id)));
        else if (event.type === "error") throw new Error(event.detail);
        else if (event.type === "exit") fill(status, outcome(event), h("span.hint", [duration(event.duration), ...event.notices].join(" · ")));
        else output = (output + (event.data ?? "")).slice(-SHOWN - 1);
      }
      // Not if the user has gone on to something else, or is typing the next command.
      if (input.value === body.command && [input, document.body].includes(document.activeElement)) input.select();
    } catch (error) {
      fill(status, problem(error));
    }
    clearInterval(drawing);
    draw();
    run.disabled = false;
    if (!signal.aborted) done();
  }

  const hint = h("p.hint", "Running a command wakes the sandbox. The directory and variables carry over.");
  return h(".stack.card.padded", form, hint, result);
}

function commandRow(path, id) {
  const [summary, box] = [h("summary"), terminal("Output")];
  // A command outlives the view that ran it.
  const killer = h(".row.padded", action(".small", "Kill", "this command", () => kill(path, id)));
  const row = h("details", { ontoggle: load }, summary, box, killer);
  let state;
  async function load() {
    if (!row.open) return;
    const asked = await api(`${path}/commands/${encodeURIComponent(id)}`, { query: { wake: false } }).catch((error) => error);
    if (asked instanceof Error) return fill(box, asked.message);
    showOutput(box, [`$ ${asked.command}`, asked.stdout, asked.stderr, ...asked.notices].filter(Boolean).join("\n"));
  }
  row.update = (command) => {
    const took = command.duration != null && h("span.hint.optional", duration(command.duration));
    const fresh = h("summary", h("code.grow.clip", command.command), took, h("span.hint", ago(command.started_at)), outcome(command));
    if (fresh.textContent !== summary.textContent) fill(summary, [...fresh.children]);
    if (state === "running") load();
    state = command.state;
    killer.hidden = state !== "running" || grant.read_only;
  };
  return row;
}

export async function commandsTab(context) {
  const { path, signal } = context;
  const [rows, list, failure] = [new Map(), h(".card.list"), h("p.problem", { role: "alert", hidden: true })];
  const older = Object.assign(button(".small", "Show older", () => ((limit = Math.min(1000, limit * 4)), refresh())), { hidden: true });
  let limit = LISTED;
  let seen;

  async function refresh() {
    const page = await api(`${path}/commands`, { query: { wake: false, limit } });
    const wanted = page.items.map((command) => {
      if (!rows.has(command.id)) rows.set(command.id, commandRow(path, command.id));
      rows.get(command.id).update(command);
      return rows.get(command.id);
    });
    if (!wanted.length) fill(list, empty("No commands in the last day", h("p", "They appear here, whoever runs them.")));
    else {
      // A row that stays is not moved: that would lose the focus, and the place in its output.
      for (const child of [...list.children]) if (!wanted.includes(child)) child.remove();
      wanted.forEach((row, n) => list.children[n] === row || list.insertBefore(row, list.children[n]));
    }
    older.hidden = !page.next_cursor || limit >= 1000;
    failure.hidden = true;
  }
  const quietly = () => refresh().catch((error) => (fill(failure, error.message).hidden = false));

  await quietly();
  poll(signal, 2000, async () => {
    const { state, snapshot } = context.sandbox;
    const head = state === "stopped" ? snapshot : {}; // a stopped one changes only with its head
    if (head !== seen || !failure.hidden) await quietly();
    seen = head;
  });
  return [ifWriting(runner(path, signal, quietly)), failure, list, h(".row", older)];
}
