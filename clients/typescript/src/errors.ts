import type { ExecResult } from "./types.js";

interface Details {
  status?: number;
  retryAfter?: number;
  errno?: string;
  cause?: unknown;
}

/** The base class of all our errors. `code` is stable, and the message tells people what to do. */
export class SandboxdError extends Error {
  readonly status?: number;
  /** The seconds to wait before a retry, if a retry is safe. */
  readonly retryAfter?: number;
  /** For a failed call on files, the name of the system's error, such as "EISDIR". */
  readonly errno?: string;

  constructor(
    readonly code: string,
    readonly detail: string,
    { cause, ...details }: Details = {},
  ) {
    super(detail, cause === undefined ? undefined : { cause });
    this.name = new.target.name;
    Object.assign(this, details);
  }
}

/** The daemon could not be reached, or its reply broke off. */
export class ConnectionFailedError extends SandboxdError {}
export class UnauthorizedError extends SandboxdError {}
export class PermissionDeniedError extends SandboxdError {}
export class NotFoundError extends SandboxdError {}
export class ConflictError extends SandboxdError {}
/** The session ended during the call, which may have had part of its effect. */
export class CommandInterruptedError extends ConflictError {}
export class TooLargeError extends SandboxdError {}
export class InvalidRequestError extends SandboxdError {}
export class AtCapacityError extends SandboxdError {}
export class ServerError extends SandboxdError {}
/** The engine, the store or the database cannot be reached. */
export class UnavailableError extends ServerError {}
export class DiskFullError extends ServerError {}

/** `check()` found an exit code other than 0. */
export class CommandFailedError extends SandboxdError {
  constructor(readonly result: ExecResult) {
    const cause = result.timedOut ? "timed out" : result.outOfMemory ? "ran out of memory" : "failed";
    const output = result.encoding === "utf-8" ? (result.stderr || result.stdout).slice(-2000).trim() : "";
    super("command_failed", `The command ${cause} (exit code ${result.exitCode})${output ? `: ${output}` : "."}`);
  }
}

const BY_STATUS: Record<number, typeof SandboxdError> = {
  401: UnauthorizedError,
  403: PermissionDeniedError,
  404: NotFoundError,
  409: ConflictError,
  413: TooLargeError,
  429: AtCapacityError,
  503: UnavailableError,
  507: DiskFullError,
};

/** Build the error that a problem document, the API's error reply, describes. */
export function fromProblem(
  { status, code, detail, errno }: { status: number; code: string; detail: string; errno?: string },
  retryAfter?: number,
): SandboxdError {
  const usual = BY_STATUS[status] ?? (status >= 500 ? ServerError : InvalidRequestError);
  const kind = code === "interrupted" ? CommandInterruptedError : usual;
  return new kind(code, detail, { status, errno, retryAfter });
}
