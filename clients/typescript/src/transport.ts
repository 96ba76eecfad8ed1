// Sends requests, retries them when that is safe, and turns failures into our errors.

import { ConnectionFailedError, fromProblem, InvalidRequestError, SandboxdError, UnavailableError } from "./errors.js";
import { fromApi, toApi } from "./names.js";

const FIRST_DELAY = 0.25; // seconds before the first retry, doubled for each later one
const MAX_DELAY = 10;
const RESTART_RETRIES = 60; // one second apart, for requests that survive a restart
const NOT_CONNECTED = new Set(["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"]);

export type Data = string | Uint8Array | Blob | ReadableStream<Uint8Array>;
/** A `Uint8Array` over a plain `ArrayBuffer`, written so that TypeScript before 5.7 reads it too. */
export type Bytes = ReturnType<Uint8Array["slice"]>;

export interface Abortable {
  signal?: AbortSignal;
}

export interface Request extends Abortable {
  method?: "PUT" | "POST" | "PATCH" | "DELETE";
  /** Relative to /v1. */
  path: string;
  query?: object;
  json?: object;
  body?: Data;
  /** True if the request must not be resent when it is unknown whether the daemon acted on it. */
  once?: boolean;
  /** Whether to retry for about a minute, which outlasts a restart: always, or only once a daemon was reached. */
  survivesRestart?: boolean | "once sent";
}

export class Transport {
  readonly #token: string;

  constructor(
    readonly url: string,
    token: string,
    readonly retries: number,
    readonly warn: (message: string) => void,
  ) {
    this.#token = token;
  }

  async json<T>(request: Request): Promise<T> {
    return (await this.reply<T>(request)).body;
  }

  reply<T>(request: Request): Promise<{ status: number; body: T }> {
    return this.#send(request, "application/json", async (response) => {
      const text = await response.text();
      return { status: response.status, body: fromApi<T>(text ? JSON.parse(text) : undefined) };
    });
  }

  bytes(request: Request): Promise<Bytes> {
    return this.#send(request, "*/*", async (response) => new Uint8Array(await response.arrayBuffer()));
  }

  body(request: Request): Promise<ReadableStream<Bytes>> {
    // Node empties a body that is not being read when it collects the response, so reading begins here.
    return this.#send(request, "*/*", async (response) => response.body!.pipeThrough(new TransformStream()));
  }

  async *pages<T>(request: Request): AsyncGenerator<T, void> {
    let cursor: string | null = null;
    do {
      const page: { items: T[]; nextCursor: string | null } = await this.json({
        ...request,
        query: { ...request.query, cursor },
      });
      yield* page.items;
      cursor = page.nextCursor;
    } while (cursor);
  }

  /**
   * Yield the events of an NDJSON stream, which must end with an event of one of the types `last`.
   *
   * If the stream breaks off, `resume` may return a request that continues it.
   */
  async *events<T extends { type: string }>(
    request: Request,
    last: string[],
    resume: () => Request | undefined = () => undefined,
  ): AsyncGenerator<T, void> {
    for (let next = request; ; ) {
      const body = await this.#send(next, "application/x-ndjson", async (response) => response.body!);
      try {
        for await (const line of this.#lines(body, request.signal)) {
          const event = JSON.parse(line);
          if (event.type === "error") throw fromProblem(event);
          if (event.type !== "ping") yield fromApi<T>(event);
          if (last.includes(event.type)) return;
        }
        throw new ConnectionFailedError("connection_failed", "The stream ended before the work did.");
      } catch (error) {
        const isPassing = error instanceof ConnectionFailedError || error instanceof UnavailableError;
        const rest = isPassing && this.retries ? resume() : undefined;
        if (!rest) throw error;
        next = { ...rest, survivesRestart: true, signal: request.signal };
        await sleep(FIRST_DELAY, request.signal);
      }
    }
  }

  async *#lines(body: ReadableStream<Uint8Array>, signal?: AbortSignal): AsyncGenerator<string, void> {
    const reader = body.getReader();
    const decoder = new TextDecoder();
    let partial = "";
    try {
      for (;;) {
        const { done, value } = await reader.read().catch((cause) => {
          signal?.throwIfAborted();
          throw this.#connectionFailed(cause);
        });
        if (done) return;
        const lines = decoder.decode(value, { stream: true }).split("\n");
        lines[0] = partial + lines[0];
        partial = lines.pop()!;
        yield* lines;
      }
    } finally {
      await reader.cancel().catch(() => {});
    }
  }

  async #send<T>(request: Request, accept: string, read: (response: Response) => Promise<T>): Promise<T> {
    const url = `${this.url}/v1${request.path}${queryString(request.query)}`;
    const body = request.json ? JSON.stringify(toApi(request.json), refuseNaN) : checkData(request.body);
    const init = {
      method: request.method ?? "GET",
      headers: { authorization: `Bearer ${this.#token}`, accept },
      body: body as BodyInit | undefined,
      signal: request.signal,
      duplex: "half", // which a streamed body needs
    };
    const isStream = request.body instanceof ReadableStream;
    if (isStream) Object.assign(init, { redirect: "error", window: null }); // or Node keeps a copy of it all
    let survivesRestart = request.survivesRestart === true;
    for (let attempt = 0; ; attempt++) {
      let error: SandboxdError;
      try {
        const response = await fetch(url, init);
        if (response.ok) return await read(response);
        error = await this.#refusal(response);
      } catch (cause) {
        request.signal?.throwIfAborted();
        error = this.#connectionFailed(cause);
      }
      const isUnsent = NOT_CONNECTED.has(systemCode(error.cause));
      const isSafe =
        error instanceof ConnectionFailedError ? isUnsent || !request.once : error.retryAfter !== undefined;
      if (!isSafe || !this.retries || isStream) throw error;
      const hasLeft = !isUnsent && ["connection_failed", "not_ready"].includes(error.code);
      survivesRestart ||= request.survivesRestart === "once sent" && hasLeft;
      if (attempt >= (survivesRestart ? RESTART_RETRIES : this.retries)) throw error;
      const delay = Math.min(MAX_DELAY, error.retryAfter || FIRST_DELAY * 2 ** attempt);
      await sleep(survivesRestart ? 1 : delay, request.signal);
    }
  }

  /** Return the error that a failed response describes. Its body need not come from sandboxd. */
  async #refusal(response: Response): Promise<SandboxdError> {
    const { status, headers } = response;
    const text = await response.text();
    const isProblem = headers.get("content-type") === "application/problem+json";
    const detail = `${this.url} answered ${status}: ${text.slice(0, 200)}`;
    const problem = isProblem ? JSON.parse(text) : { code: "http_error", detail };
    const wait = headers.get("retry-after") ?? "";
    return fromProblem({ ...problem, status }, /^\d+$/.test(wait) ? Number(wait) : undefined);
  }

  #connectionFailed(cause: unknown): ConnectionFailedError {
    const code = systemCode(cause);
    const detail = NOT_CONNECTED.has(code)
      ? `Cannot reach sandboxd at ${this.url} (${code}). Start it with \`sandboxd serve\`.`
      : `The connection to sandboxd at ${this.url} failed: ${code || cause}`;
    const advice = code === "UND_ERR_HEADERS_TIMEOUT" ? ". `fetch` waits 300 s for a reply. The call may go on." : "";
    return new ConnectionFailedError("connection_failed", detail + advice, { cause });
  }
}

/** JSON would turn NaN into null, which means no limit. */
function refuseNaN(key: string, value: unknown): unknown {
  if (Number.isNaN(value)) throw new InvalidRequestError("invalid_request", `\`${key}\` is NaN.`);
  return value;
}

/** `fetch` would send any other object as "[object Object]". */
function checkData(data: unknown): unknown {
  const isBinary = [Blob, ReadableStream, ArrayBuffer].some((kind) => data instanceof kind) || ArrayBuffer.isView(data);
  if (isBinary || data === undefined || typeof data === "string") return data;
  throw new InvalidRequestError("invalid_request", "The data must be a string, bytes, a Blob or a ReadableStream.");
}

/** Node's `fetch` throws a TypeError whose cause has the system's error code. */
function systemCode(error: unknown): string {
  return (error as { cause?: { code?: string } } | undefined)?.cause?.code ?? "";
}

function queryString(query: object = {}): string {
  const pairs = Object.entries(toApi(query) as object).flatMap(([key, value]) =>
    [value ?? []].flat().map((item) => [key, String(item)]),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, seconds * 1000);
    signal?.addEventListener("abort", abort, { once: true });
  });
}
