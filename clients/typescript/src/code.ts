import type { Abortable } from "./transport.js";
import type { CodeDisplay, CodeEnd, CodeOutput, CodeRequest, CodeResult, CodeStart } from "./types.js";

export type CodeEvent = CodeStart | CodeOutput | CodeDisplay | CodeEnd;
/** Aborting `signal` interrupts the cell. */
export type CodeOptions = Omit<CodeRequest, "code"> & Abortable;

/** Collect a cell's events. Without a stream, `fetch` would give up on a cell that takes minutes. */
export async function collect(events: AsyncIterable<CodeEvent>): Promise<CodeResult> {
  const output: Pick<CodeResult, "stdout" | "stderr" | "results"> = { stdout: "", stderr: "", results: [] };
  let end!: CodeEnd; // the stream throws if it has none
  for await (const event of events) {
    if (event.type === "stdout" || event.type === "stderr") output[event.type] += event.data;
    else if (event.type === "result") output.results.push(event.data);
    else if (event.type === "end") end = event;
  }
  const { type, ...summary } = end;
  return { ...summary, ...output };
}
