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
  const start: Request = { method: "POST", path: `${sandboxPath}/exec`, json, signal: reading.signal };
  const query = { follow: true, rejoin: true, encoding: options.encoding };
  // An abort takes effect only after the start, or the command could begin after the attempt to kill it.
  let killing: Promise<unknown> | undefined;
  const kill = () => {
    const request: Request = { method: "POST", path: `${path}/signal`, json: { signal: "SIGKILL" } };
    killing = transport.json(request).catch(() => {});
    reading.abort(signal?.reason);
  };
  try {
    for await (const event of commandEvents(transport, start, { path: `${path}/output`, query })) {
      if (event.type === "start") signal?.aborted ? kill() : signal?.addEventListener("abort", kill);
      signal?.throwIfAborted();
      yield event;
    }
  } finally {
    signal?.removeEventListener("abort", kill);
    await killing;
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
  // Once it has started, `first` is never resent: a sandbox that lost its container would run it again.
  const resume = () => (hasStarted ? { ...output, query: { ...output.query, ...offsets } } : first);
  for await (const event of transport.events<ExecEvent>(first, ["exit", "end"], resume)) {
    if (event.type === "stdout" || event.type === "stderr") offsets[`${event.type}Offset`] = event.nextOffset;
    const isRepeat = hasStarted && event.type === "start";
    hasStarted = true;
    if (KNOWN.has(event.type) && !isRepeat) yield event;
  }
}
