import type { Abortable } from "./transport.js";
import type { CodeDisplay, CodeEnd, CodeOutput, CodeRequest, CodeResult, CodeStart } from "./types.js";

export type CodeEvent = CodeStart | CodeOutput | CodeDisplay | CodeEnd;
/** Aborting `signal` interrupts the cell. */
export type CodeOptions = Omit<CodeRequest, "code"> & Abortable;

const MAX_PRINTED = 1 << 20; // characters of each stream
const MAX_RESULTS = 32 << 20;

/** Collect a cell's events up to those limits. Without a stream, `fetch` would give up on a cell that takes minutes. */
export async function collect(events: AsyncIterable<CodeEvent>): Promise<CodeResult> {
  const output: Pick<CodeResult, "stdout" | "stderr" | "results"> = { stdout: "", stderr: "", results: [] };
  const room = { stdout: MAX_PRINTED, stderr: MAX_PRINTED, result: MAX_RESULTS };
  let end!: CodeEnd; // the stream throws if it has none
  for await (const event of events) {
    if (event.type === "stdout" || event.type === "stderr") {
      output[event.type] += event.data.slice(0, Math.max(0, room[event.type]));
      room[event.type] -= event.data.length;
    } else if (event.type === "result") {
      room.result -= JSON.stringify(event.data).length;
      if (room.result >= 0) output.results.push(event.data);
    } else if (event.type === "end") end = event;
  }
  const { type, ...summary } = end;
  return { ...summary, ...output, truncated: summary.truncated || Object.values(room).some((left) => left < 0) };
}
