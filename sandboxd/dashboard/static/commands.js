// The Commands tab: a form that runs a command, and the commands of the last day.
import { badge, button, empty, fill, h, problem } from "./dom.js";
import { ago, count, duration, keepScrolledToEnd, stripEscapes } from "./format.js";
import { lines, poll, request } from "./http.js";
import { action, api, grant, ifWriting } from "./parts.js";

const SHOWN = 200_000; // characters of output
const INITIAL_LIMIT = 50;

export function outcome({ state, exit_code: code, timed_out: timedOut }) {
  if (code == null) return badge(state, "warn");
  return badge(timedOut ? "timed out" : `exit ${code}`, code ? "bad" : "good");
}

export function showOutput(box, text) {
  const cut = text.length > SHOWN ? "[Only the end is shown.]\n" : "";
  const shown = cut + stripEscapes(text.slice(-SHOWN)) || "No output.";
  if (box.textContent !== shown) keepScrolledToEnd(box, () => fill(box, shown));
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
      // Select the command, unless the user has moved the focus or is typing the next one.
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
  // A command outlives the view that ran it, so its row needs a Kill button too.
  const killRow = h(".row.padded", action(".small", "Kill", "this command", () => kill(path, id)));
  const row = h("details", { ontoggle: load }, summary, box, killRow);
  let state;
  async function load() {
    if (!row.open) return;
    const info = await api(`${path}/commands/${encodeURIComponent(id)}`, { query: { wake: false } }).catch((error) => error);
    if (info instanceof Error) return fill(box, info.message);
    showOutput(box, [`$ ${info.command}`, info.stdout, info.stderr, ...info.notices].filter(Boolean).join("\n"));
  }
  row.update = (command) => {
    const elapsed = command.duration != null && h("span.hint.optional", duration(command.duration));
    const who = h("span.hint.optional", [command.caller?.slice(0, 14), command.token].filter(Boolean).join(", "));
    const fresh = h("summary", h("code.grow.clip", command.command), who, elapsed, h("span.hint", ago(command.started_at)), outcome(command));
    if (fresh.textContent !== summary.textContent) fill(summary, [...fresh.children]);
    if (state === "running") load();
    state = command.state;
    killRow.hidden = state !== "running" || grant.read_only;
  };
  return row;
}

export async function commandsTab(context) {
  const { path, signal } = context;
  const [rows, list, failure] = [new Map(), h(".card.list"), h("p.problem", { role: "alert", hidden: true })];
  const older = Object.assign(button(".small", "Show older", () => ((limit = Math.min(1000, limit * 4)), refresh())), { hidden: true });
  const [internal, internalCount] = [h("input", { type: "checkbox", onchange: () => tryRefresh() }), h("span")];
  const internalOption = h("label.hint", { hidden: true }, internal, internalCount);
  let limit = INITIAL_LIMIT;
  let lastHead;

  async function refresh() {
    const page = await api(`${path}/commands`, { query: { wake: false, limit } });
    const folded = page.items.filter((command) => command.internal).length;
    fill(internalCount, `Show ${count(folded, "internal command")}, such as an agent's own checks`);
    internalOption.hidden = !folded;
    const current = page.items.filter((command) => internal.checked || !command.internal).map((command) => {
      if (!rows.has(command.id)) rows.set(command.id, commandRow(path, command.id));
      rows.get(command.id).update(command);
      return rows.get(command.id);
    });
    if (!current.length) fill(list, empty("No commands in the last day", h("p", "They appear here, whoever runs them.")));
    else {
      // Do not move rows that stay: they would lose the focus and their scroll position.
      for (const child of [...list.children]) if (!current.includes(child)) child.remove();
      current.forEach((row, n) => list.children[n] === row || list.insertBefore(row, list.children[n]));
    }
    older.hidden = !page.next_cursor || limit >= 1000;
    failure.hidden = true;
  }
  const tryRefresh = () => refresh().catch((error) => (fill(failure, error.message).hidden = false));

  await tryRefresh();
  poll(signal, 2000, async () => {
    const { state, snapshot } = context.sandbox;
    const head = state === "stopped" ? snapshot : {}; // a stopped sandbox's list changes only with its head
    if (head !== lastHead || !failure.hidden) await tryRefresh();
    lastHead = head;
  });
  return [ifWriting(runner(path, signal, tryRefresh)), failure, list, h(".row", older, internalOption)];
}
