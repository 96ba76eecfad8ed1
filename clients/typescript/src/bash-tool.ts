// A bash tool in the shape that the AI SDK's `tool()` takes.

import { InvalidRequestError } from "./errors.js";
import { Sandbox } from "./sandbox.js";

const MAX_TIMEOUT = 24 * 3600;

const DESCRIPTION = `Run a command with bash in a Linux sandbox, and get its output and exit code.

- Files and installed programs are still there in later conversations.
- The directory, variables and functions carry over to later calls. Shell options and jobs do not.
- There is no terminal, and stdin is empty. Start a server with &, and send its output to a file.
- After \`timeout\` the command and all that it started are killed.
- Long output is cut to its start and its end. For the rest, send it to a file and read that.`;

export interface BashInput {
  command: string;
  timeout?: number;
}

export interface BashToolOptions {
  /** The named shell that keeps the directory and variables. By default `agent`. */
  shell?: string;
  /** The most bytes of each stream that the model gets. By default 16 KiB. */
  maxOutput?: number;
}

/** What the AI SDK passes to a tool. The context has had both of these names. */
export interface ToolCall {
  abortSignal?: AbortSignal;
  context?: unknown;
  experimental_context?: unknown;
}

type Checked = { value: BashInput; issues?: undefined } | { issues: Array<{ message: string }> };

/** Make the tool. It runs in the `sandbox` of each call's context, so one tool serves every user. */
export function bashTool({ shell = "agent", maxOutput = 16 << 10 }: BashToolOptions = {}) {
  return {
    description: DESCRIPTION,
    // A Standard Schema, which the AI SDK takes in place of one from a validation library.
    inputSchema: {
      "~standard": {
        version: 1 as const,
        vendor: "sandboxd",
        validate,
        jsonSchema: { input: jsonSchema, output: jsonSchema },
        types: undefined as { input: BashInput; output: BashInput } | undefined,
      },
    },
    async execute({ command, timeout }: BashInput, call: ToolCall): Promise<string> {
      const result = await sandboxOf(call).exec(command, { timeout, shell, maxOutput, signal: call.abortSignal });
      const status = [
        `Exit code ${result.exitCode}.`,
        ...(result.timedOut ? ["The command was killed at its timeout."] : []),
        ...(result.outOfMemory ? ["The sandbox ran out of memory."] : []),
        ...result.notices,
      ];
      const parts = [result.stdout, result.stderr && `[stderr]\n${result.stderr}`, `[${status.join(" ")}]`];
      return parts.filter(Boolean).map((part) => part.replace(/\n$/, "")).join("\n");
    },
  };
}

function sandboxOf({ context, experimental_context }: ToolCall): Sandbox {
  for (const candidate of [context, experimental_context]) {
    const sandbox = (candidate as { sandbox?: unknown } | undefined)?.sandbox;
    if (sandbox instanceof Sandbox) return sandbox;
  }
  throw new InvalidRequestError("invalid_request", "The bash tool needs a `sandbox` in the call's context.");
}

function jsonSchema(): Record<string, unknown> {
  return {
    type: "object",
    properties: {
      command: { type: "string", description: "The bash script to run." },
      timeout: { type: "number", description: "The time limit in seconds. By default 300." },
    },
    required: ["command"],
    additionalProperties: false,
  };
}

function validate(input: unknown): Checked {
  const { command, timeout, ...others } = (input ?? {}) as Record<string, unknown>;
  const faults = Object.keys(others).map((key) => `\`${key}\` is not an argument of this tool.`);
  if (typeof command !== "string" || !command) faults.push("`command` must be a bash script.");
  if (timeout != null && !(typeof timeout === "number" && timeout > 0 && timeout <= MAX_TIMEOUT)) {
    faults.push(`\`timeout\` must be above 0 and at most ${MAX_TIMEOUT} seconds.`);
  }
  if (faults.length) return { issues: faults.map((message) => ({ message })) };
  return { value: { command, timeout: timeout ?? undefined } as BashInput };
}
