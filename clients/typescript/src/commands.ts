// The streams of a command's events, which go on where they were if they break off.

import { checkName } from "./names.js";
import type { Abortable, Request, Transport } from "./transport.js";
import type { ExecRequest, ExitEvent, OutputEvent, StartEvent } from "./types.js";

export type Command = string | readonly string[];
export type ExecEvent = StartEvent | OutputEvent | ExitEvent;
/** Aborting `signal` kills the command and all that it started. */
export type ExecOptions = Omit<ExecRequest, "command" | "argv" | "background"> & Abortable;

export interface OutputOptions extends Abortable, Pick<ExecRequest, "encoding"> {
  stdoutOffset?: number;
  stderrOffset?: number;
  /** Whether to go on until the command ends, which is the default. */
  follow?: boolean;
}

const KILL_WAIT = 1000; // milliseconds for which an aborted call waits, before its kill goes on in the background
const KNOWN = new Set(["start", "stdout", "stderr", "exit"]); // a newer daemon may send others

/** Build an exec's body. It always has an id, which never runs twice, so a retry is safe. */
export function execBody(command: Command, { signal, ...options }: ExecOptions): ExecRequest & { id: string } {
  const id = options.id ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  const program = typeof command === "string" ? { command } : { argv: [...command] };
  return { ...options, ...program, id: checkName(id, "command id") };
}

export async function* runCommand(
  transport: Transport,
  sandboxPath: string,
  command: Command,
  options: ExecOptions,
): AsyncGenerator<ExecEvent, void> {
  const { signal } = options;
  signal?.throwIfAborted();
  const json = execBody(command, options);
  const path = `${sandboxPath}/commands/${json.id}`;
  const reading = new AbortController();
  const start: Request = { method: "POST", path: `${sandboxPath}/exec`, json, survivesRestart: "once sent" };
  const output = { path: `${path}/output`, query: { follow: true, rejoin: true, encoding: options.encoding } };
  const events = commandEvents(transport, { ...start, signal: reading.signal }, output);
  const started = events.next();

  // The kill waits for the start, or the command could begin after it.
  async function kill() {
    if (!(await started.catch(() => false))) return;
    reading.abort(signal?.reason);
    await transport
      .json({ method: "POST", path: `${path}/signal`, json: { signal: "SIGKILL" }, survivesRestart: true })
      .catch((error) => transport.warn(`The command ${json.id} was aborted, but may still run: ${error.message}`));
  }
  let killing: Promise<void> | undefined;
  let onAbort!: () => void;
  const aborted = new Promise<never>((_, reject) => {
    onAbort = () => {
      killing = kill();
      reject(signal?.reason);
    };
  });
  signal?.addEventListener("abort", onAbort);
  try {
    for (let next = await Promise.race([started, aborted]); !next.done; next = await events.next()) {
      signal?.throwIfAborted();
      yield next.value;
    }
  } finally {
    signal?.removeEventListener("abort", onAbort);
    if (!killing) await events.return();
    else await Promise.race([killing, new Promise((resolve) => (AbortSignal.timeout(KILL_WAIT).onabort = resolve))]);
  }
}

/** Yield the events of `first`. After a break, `output` is asked for the rest. */
export async function* commandEvents(
  transport: Transport,
  first: Request,
  output: Request,
): AsyncGenerator<ExecEvent, void> {
  const offsets: Record<string, number> = {};
  let hasStarted = false;
  let resends = transport.retries;
  // Once it has started, `first` is never resent: a sandbox that lost its container would run it again.
  const resume = () => {
    if (hasStarted) return { ...output, query: { ...output.query, ...offsets } };
    return resends-- > 0 ? first : undefined;
  };
  for await (const event of transport.events<ExecEvent>(first, ["exit", "end"], resume)) {
    if (event.type === "stdout" || event.type === "stderr") offsets[`${event.type}Offset`] = event.nextOffset;
    const isRepeat = hasStarted && event.type === "start";
    hasStarted = true;
    if (KNOWN.has(event.type) && !isRepeat) yield event;
  }
}
