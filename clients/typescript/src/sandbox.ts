import { type CodeEvent, type CodeOptions, collect } from "./code.js";
import {
  type Command,
  commandEvents,
  execBody,
  type ExecEvent,
  type ExecOptions,
  type OutputOptions,
  runCommand,
} from "./commands.js";
import { CommandFailedError, InvalidRequestError } from "./errors.js";
import { checkName } from "./names.js";
import type { Abortable, Bytes, Data, Request, Transport } from "./transport.js";
import type * as api from "./types.js";

const CHANGES = new Set(["create", "write", "remove", "rename", "chmod"]); // a newer daemon may send others
const LONGEST_WAIT = 120; // seconds for one request, since Node's `fetch` gives up after 300

type AsUser = Abortable & { user?: string };
type Encoding = Pick<api.ExecRequest, "encoding">;
type Wake = { wake?: boolean };
type LogOptions = Encoding & Wake & Abortable & { offset?: number; follow?: boolean };

/** A handle on one sandbox. It holds only the name, so it stays valid across stops and restarts. */
export class Sandbox {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    readonly name: string,
    /** Whether the call that returned this handle created the sandbox. */
    readonly created: boolean,
  ) {
    this.#transport = transport;
    this.#path = `/sandboxes/${checkName(name, "sandbox name")}`;
  }

  /** Return the sandbox's state and settings. This never wakes it. */
  info() {
    return this.#call<api.SandboxInfo>({ path: "" });
  }

  /** Change the given settings. `env`, `labels` and `services` are replaced whole. */
  update(changes: api.Changes) {
    return this.#call<api.SandboxInfo>({ method: "PATCH", path: "", json: changes });
  }

  /** Snapshot the sandbox and freeze its processes, until its next use. */
  pause() {
    return this.#call<api.SandboxInfo>({ method: "POST", path: "/pause" });
  }

  /** Snapshot and stop the sandbox. `evict` also removes its container. Any later use wakes it. */
  stop(options: { evict?: boolean } = {}) {
    return this.#call<api.SandboxInfo>({ method: "POST", path: "/stop", json: options });
  }

  /** Delete the sandbox and its unlabelled snapshots. `purge` deletes the labelled ones too. */
  delete(options: { purge?: boolean } = {}) {
    return this.#call<void>({ method: "DELETE", path: "", query: options, once: true });
  }

  /** Have the sandbox paused, stopped or deleted after `seconds` of running, even if it is in use. */
  setDeadline(seconds: number, action?: api.DeadlineRequest["action"]) {
    return this.#call<api.SandboxInfo>({ method: "PUT", path: "/deadline", json: { seconds, action } });
  }

  clearDeadline() {
    return this.#call<api.SandboxInfo>({ method: "DELETE", path: "/deadline" });
  }

  stats() {
    return this.#call<api.Stats>({ path: "/stats" });
  }

  sessions() {
    return this.#pages<api.SessionInfo>({ path: "/sessions" });
  }

  /**
   * Run a command: a bash script, or a program with its arguments.
   *
   * An exit code other than 0 is no error. The result's `check()` throws for it.
   */
  async exec(command: Command, options: ExecOptions = {}): Promise<api.ExecResult & { check(): api.ExecResult }> {
    let exit!: api.ExitEvent; // the stream throws if it has none
    for await (const event of this.stream(command, options)) if (event.type === "exit") exit = event;
    const { type, ...result } = exit;
    const check = () => {
      if (result.exitCode !== 0) throw new CommandFailedError(result);
      return result;
    };
    return Object.defineProperty(result, "check", { value: check }) as typeof result & { check: typeof check };
  }

  /** Run a command, and yield its start, its output as it comes, and its exit. */
  stream(command: Command, options: ExecOptions = {}): AsyncGenerator<ExecEvent, void> {
    return runCommand(this.#transport, this.#path, command, options);
  }

  /** Start a command in the background, with no timeout unless one is given. */
  async spawn(command: Command, options: Omit<ExecOptions, "signal"> = {}) {
    const json = { ...execBody(command, options), background: true };
    return this.#call<api.CommandInfo>({ method: "POST", path: "/exec", json });
  }

  /** Return a command's state and its output so far. */
  async command(id: string, options: Encoding & Wake = {}) {
    return this.#call<api.CommandInfo>({ path: commandPath(id), query: options });
  }

  /** Iterate over the commands of the last day, newest first. */
  commands(filter: { state?: api.CommandSummary["state"]; background?: boolean } & Wake = {}) {
    return this.#pages<api.CommandSummary>({ path: "/commands", query: filter });
  }

  /** Wait for a command to end. After `timeout` seconds, return it as it is then. */
  async wait(id: string, { timeout = Infinity, signal, encoding }: { timeout?: number } & Encoding & Abortable = {}) {
    for (let left = timeout; ; left -= LONGEST_WAIT) {
      const query = { timeout: Math.min(left, LONGEST_WAIT), encoding };
      const path = `${commandPath(id)}/wait`;
      const command = await this.#call<api.CommandInfo>({ path, query, signal, survivesRestart: true });
      if (command.state !== "running" || left <= LONGEST_WAIT) return command;
    }
  }

  /** Yield the events of an earlier command, from the given byte offsets on. */
  output(id: string, { signal, follow = true, ...query }: OutputOptions = {}): AsyncGenerator<ExecEvent, void> {
    const request = this.#own({ path: `${commandPath(id)}/output`, query: { ...query, follow }, signal });
    return commandEvents(this.#transport, { ...request, survivesRestart: follow }, request);
  }

  /** Send a signal to a command and all that it started. */
  async signal(id: string, signal: api.SignalRequest["signal"] = "SIGTERM") {
    const path = `${commandPath(id)}/signal`;
    return this.#call<api.CommandInfo>({ method: "POST", path, json: { signal }, once: true });
  }

  /** Send input to a command that has `keepStdinOpen`. With the `offset` of `data`, a retry is safe. */
  async writeStdin(id: string, data: Data, options: { close?: boolean; offset?: number } = {}) {
    const once = options.offset === undefined;
    const path = `${commandPath(id)}/stdin`;
    return this.#call<void>({ method: "POST", path, query: options, body: data, once, survivesRestart: !once });
  }

  /** Return a file's content. A relative path starts at the sandbox's working directory. */
  readFile(path: string, options: AsUser = {}): Promise<Bytes> {
    return this.#transport.bytes(this.#own(onFile("", path, options)));
  }

  streamFile(path: string, options: AsUser = {}): Promise<ReadableStream<Bytes>> {
    return this.#transport.body(this.#own(onFile("", path, options)));
  }

  /** Create or replace a file, and any missing parent directories. `mode` is a number such as 0o755. */
  async writeFile(path: string, data: Data, { mode, ...options }: AsUser & { mode?: number } = {}) {
    const request = onFile("", path, { ...options, mode: octal(mode) });
    return this.#call<api.WrittenFile>({ ...request, method: "PUT", body: data });
  }

  deleteFile(path: string, options: AsUser & { recursive?: boolean } = {}) {
    return this.#call<void>({ ...onFile("", path, options), method: "DELETE", once: true });
  }

  listFiles(path = ".", options: AsUser = {}) {
    return this.#pages<api.FileInfo>(onFile("/list", path, options));
  }

  stat(path: string, options: AsUser & { follow?: boolean } = {}) {
    return this.#call<api.FileInfo>(onFile("/stat", path, options));
  }

  async mkdir(path: string, { mode, user }: { mode?: number; user?: string } = {}) {
    const json = { path, mode: octal(mode), user };
    return this.#call<api.FileInfo>({ method: "POST", path: "/files/mkdir", json });
  }

  move(path: string, to: string, options: { replace?: boolean; user?: string } = {}) {
    const json = { ...options, path, to };
    return this.#call<api.FileInfo>({ method: "POST", path: "/files/move", json, once: true });
  }

  /** Return a tar of a directory's content. */
  streamArchive(path: string, options: AsUser = {}): Promise<ReadableStream<Bytes>> {
    return this.#transport.body(this.#own(onFile("/archive", path, options)));
  }

  /** Unpack a tar, plain or gzipped, into a directory. */
  writeArchive(path: string, data: Data, options: AsUser = {}) {
    return this.#call<void>({ ...onFile("/archive", path, options), method: "PUT", body: data });
  }

  /** Yield the changes in a directory. `onStart` is called once every later change will be reported. */
  async *watch(path = ".", { onStart, ...options }: AsUser & { recursive?: boolean; onStart?(): void } = {}) {
    const request = this.#own(onFile("/watch", path, options));
    for await (const event of this.#transport.events<api.FileChange | { type: "start" }>(request, [])) {
      if (event.type === "start") onStart?.();
      else if (CHANGES.has(event.type)) yield event;
    }
  }

  /** Run Python as one cell of a kernel that keeps its variables. An exception is the result's `error`. */
  runCode(code: string, options: CodeOptions = {}): Promise<api.CodeResult> {
    return collect(this.streamCode(code, options));
  }

  streamCode(code: string, { signal, ...options }: CodeOptions = {}): AsyncGenerator<CodeEvent, void> {
    const request = this.#own({ method: "POST", path: "/code", json: { ...options, code }, once: true, signal });
    return this.#transport.events(request, ["end"]);
  }

  contexts() {
    return this.#list<api.ContextInfo>("/code/contexts");
  }

  async openContext(id: string, options: api.ContextRequest = {}) {
    return this.#call<api.ContextInfo>({ method: "PUT", path: contextPath(id), json: options });
  }

  async restartContext(id = "default") {
    return this.#call<api.ContextInfo>({ method: "POST", path: `${contextPath(id)}/restart`, once: true });
  }

  async deleteContext(id: string) {
    return this.#call<void>({ method: "DELETE", path: contextPath(id), once: true });
  }

  /** Return the services with their states. To change them, use `update`. */
  services() {
    return this.#list<api.ServiceInfo>("/services");
  }

  async restartService(name: string) {
    return this.#call<api.ServiceInfo>({ method: "POST", path: `${servicePath(name)}/restart`, once: true });
  }

  /** Yield a service's stored output from the byte `offset` on. `follow` waits for more. */
  async *serviceLogs(name: string, { signal, ...query }: LogOptions = {}) {
    const request = this.#own({ path: `${servicePath(name)}/logs`, query, signal, survivesRestart: query.follow });
    for await (const event of this.#transport.events<ExecEvent>(request, ["end"], () => request)) {
      if (event.type !== "stdout") continue;
      query.offset = event.nextOffset;
      yield event;
    }
  }

  /** Give a port a URL, which is private unless `public` is true. */
  expose(port: number, options: api.ExposeRequest = {}) {
    return this.#call<api.Preview>({ method: "PUT", path: `/ports/${Number(port)}`, json: options });
  }

  unexpose(port: number) {
    return this.#call<void>({ method: "DELETE", path: `/ports/${Number(port)}`, once: true });
  }

  ports() {
    return this.#list<api.Preview>("/ports");
  }

  /** Take a snapshot. A labelled one outlives the sandbox, and expires only with `expiresAfter`. */
  snapshot(label?: string, options: { keepFor?: number; expiresAfter?: number; note?: string } = {}) {
    const json = { ...options, label };
    return this.#call<api.SnapshotInfo>({ method: "POST", path: "/snapshots", json, once: true });
  }

  snapshots(filter: { label?: string } = {}) {
    return this.#pages<api.SnapshotInfo>({ path: "/snapshots", query: filter });
  }

  /** Stop the sandbox, and go back to a snapshot's files. `replacedSnapshot` undoes that. */
  rollback(snapshot: string) {
    return this.#call<api.RollbackResult>({ method: "POST", path: "/rollback", json: { snapshot }, once: true });
  }

  /** Iterate over the versions of a path in the sandbox's snapshots. */
  history(path: string) {
    return this.#pages<api.PathVersion>({ path: "/history", query: { path } });
  }

  /** Put one path back as it is in a snapshot. */
  restore(snapshot: string | null, path: string, options: { exact?: boolean; dryRun?: boolean } = {}) {
    const json = { ...options, snapshot, path };
    return this.#call<api.RestoreResult>({ method: "POST", path: "/restore", json, once: true });
  }

  /** Iterate over turns, snapshots, commands, sessions and failures, newest first. */
  timeline() {
    return this.#pages<api.TimelineItem>({ path: "/timeline" });
  }

  /** Create a sandbox with this one's current files and settings. */
  async fork(name: string, changes: Omit<api.ForkRequest, "name"> = {}): Promise<Sandbox> {
    await this.#call({ method: "POST", path: "/fork", json: { ...changes, name }, once: true });
    return new Sandbox(this.#transport, name, true);
  }

  #own(request: Request): Request {
    return { ...request, path: this.#path + request.path };
  }

  #call<T>(request: Request): Promise<T> {
    return this.#transport.json(this.#own(request));
  }

  #pages<T>(request: Request): AsyncGenerator<T, void> {
    return this.#transport.pages(this.#own(request));
  }

  async #list<T>(path: string): Promise<T[]> {
    return (await this.#call<{ items: T[] }>({ path })).items;
  }
}

function onFile<T extends Abortable>(suffix: string, path: string, { signal, ...query }: T): Request {
  return { path: `/files${suffix}`, query: { ...query, path }, signal };
}

/** Format a mode for the API. Refuse a number such as 755, which was probably meant as 0o755. */
function octal(mode?: number): string | undefined {
  if (mode !== undefined && mode > 0o777 && mode <= 777) {
    throw new InvalidRequestError("invalid_request", `\`mode\` is a number, not its digits: write 0o${mode}.`);
  }
  return mode?.toString(8);
}

const commandPath = (id: string) => `/commands/${checkName(id, "command id")}`;
const contextPath = (id: string) => `/code/contexts/${checkName(id, "context's name")}`;
const servicePath = (name: string) => `/services/${checkName(name, "service's name")}`;
