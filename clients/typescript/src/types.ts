// Written by write_types.py from the OpenAPI schema. Do not edit.

/** A part of what a build prints. */
export interface BuildOutput {
  type: "output";
  text: string;
}

/** A path that differs between two snapshots. */
export interface Change {
  path: string;
  change: "added" | "modified" | "deleted";
  type: "file" | "directory" | "symlink" | "fifo";
  /** A unified diff, if patches were requested and the path is a text file of at most 1 MiB. */
  patch: string | null;
}

/** The settings that can be changed after creation. Each one given replaces its old value whole. */
export interface Changes {
  /** Environment variables, added to those of the image. */
  env?: Record<string, string>;
  /** The limit on CPU use, in cores. */
  cpus?: number;
  memoryMb?: number;
  /** The limit on the size of the sandbox's files, not counting its image. Null for no limit. */
  diskMb?: number | null;
  /** Seconds without use after which the sandbox is paused. Null for never. */
  idleTimeout?: number | null;
  /** Seconds for which an idle sandbox stays paused, with its processes, before it is stopped. It is 0 if `idleTimeout` is given without it, and the sandbox is then stopped as soon as it is idle. */
  pauseFor?: number;
  /** Seconds after the last use for which background work may keep the sandbox running. */
  maxUnattended?: number;
  /** Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never. */
  deleteAfter?: number | null;
  /** Your own keys and values, by which lists of sandboxes can be filtered. */
  labels?: Record<string, string>;
  /** Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop. */
  snapshotInterval?: number | null;
  retention?: Retention;
  network?: Network;
  /** Headers that are added to the sandbox's HTTPS requests, each under a name of your choice. */
  secrets?: Record<string, Secret>;
  /** Long-running commands by name, which start whenever the sandbox wakes, and again after a crash. */
  services?: Record<string, Service>;
}

/** Something that a cell displayed, or the value of its last expression. */
export interface CodeDisplay {
  type: "result";
  data: Record<string, unknown>;
  /** Whether this is the value of the last expression. */
  isValue: boolean;
}

/** The last event of a streamed cell. */
export interface CodeEnd {
  context: string;
  error: CodeError | null;
  /** The cell's number in its kernel, from 1. */
  executionCount: number | null;
  timedOut: boolean;
  /** Whether the variables of earlier cells are gone. `notices` says why. */
  kernelLost: boolean;
  /** Whether part of the output or some results were left out. */
  truncated: boolean;
  notices: Array<string>;
  /** How long the cell ran, in seconds. */
  duration: number;
  type: "end";
}

/** The exception that ended a cell. */
export interface CodeError {
  /** The exception's class, or `KernelDied` if the kernel ended during the cell. */
  name: string;
  value: string;
  traceback: string;
}

/** A piece of what a cell printed. */
export interface CodeOutput {
  type: "stdout" | "stderr";
  data: string;
}

/** Runs Python code as one cell of an IPython kernel. */
export interface CodeRequest {
  code: string;
  /** The name of the kernel. Each context has its own variables, and is created at its first use. */
  context?: string;
  /** Extra environment variables, for this cell only. */
  env?: Record<string, string>;
  /** Seconds until the cell is interrupted. The kernel keeps its variables. Null means no limit. */
  timeout?: number | null;
}

/** The result of a cell that has ended. */
export interface CodeResult {
  context: string;
  error: CodeError | null;
  /** The cell's number in its kernel, from 1. */
  executionCount: number | null;
  timedOut: boolean;
  /** Whether the variables of earlier cells are gone. `notices` says why. */
  kernelLost: boolean;
  /** Whether part of the output or some results were left out. */
  truncated: boolean;
  notices: Array<string>;
  /** How long the cell ran, in seconds. */
  duration: number;
  stdout: string;
  stderr: string;
  /** What the cell displayed, and the value of its last expression, in the order in which they came. */
  results: Array<Record<string, unknown>>;
}

/** The first event of a streamed cell. */
export interface CodeStart {
  type: "start";
  /** Says if the kernel was lost since the last cell. */
  notices: Array<string>;
}

/** A running or past command, with its output so far. */
export interface CommandInfo {
  id: string;
  /** The first 500 characters of the command. */
  command: string;
  /** The directory in which the command started. */
  cwd: string | null;
  /** The id of the session in which the command ran. If it has changed, all earlier processes are gone. */
  session: string | null;
  background: boolean;
  internal: boolean;
  /** The name that the client gave itself, such as an agent's conversation. */
  caller: string | null;
  /** The name of the token that ran the command. */
  token: string | null;
  /** The id of the command's first process, as programs in the sandbox see it. */
  pid: number | null;
  /** `interrupted` means that the sandbox's session ended before the command did. */
  state: "running" | "finished" | "interrupted";
  startedAt: string;
  exitCode: number | null;
  /** How long the command ran, in seconds. */
  duration: number | null;
  stdout: string;
  stderr: string;
  encoding: "utf-8" | "base64";
  timedOut: boolean;
  /** Whether the command failed after a process in the sandbox was killed for lack of memory. */
  outOfMemory: boolean;
  /** Whether part of the output was left out. */
  truncated: boolean;
  /** Messages from sandboxd about the command, such as that a connection was refused. */
  notices: Array<string>;
}

/** A running or past command, without its output. */
export interface CommandSummary {
  id: string;
  /** The first 500 characters of the command. */
  command: string;
  /** The directory in which the command started. */
  cwd: string | null;
  /** The id of the session in which the command ran. */
  session: string | null;
  background: boolean;
  internal: boolean;
  /** The name that the client gave itself, such as an agent's conversation. */
  caller: string | null;
  /** The name of the token that ran the command. */
  token: string | null;
  /** The id of the command's first process, as programs in the sandbox see it. */
  pid: number | null;
  /** `interrupted` means that the sandbox's session ended before the command did. */
  state: "running" | "finished" | "interrupted";
  startedAt: string;
  exitCode: number | null;
  /** How long the command ran, in seconds. */
  duration: number | null;
}

/** A context: a name with a kernel. */
export interface ContextInfo {
  id: string;
  /** The directory in which its kernel starts. */
  cwd: string;
  user: string | null;
  /** `stopped` means that it has no kernel. The next cell starts one. */
  state: "idle" | "busy" | "stopped";
}

/** Creates a context whose kernel has its own directory or user. */
export interface ContextRequest {
  cwd?: string | null;
  user?: string | null;
}

/** A session: one run of a sandbox's container, from wake to stop. */
export interface CurrentSession {
  id: string;
  /** How the container began: `created` new, `restarted` with its files, or `restored` from a snapshot. */
  origin: "created" | "restarted" | "restored";
}

/** A sandbox's deadline. Each wake starts it again, with the same `seconds`. */
export interface Deadline {
  /** Seconds until the deadline, from now if the sandbox runs, and otherwise from its next wake. */
  seconds: number;
  /** What happens to the sandbox at the deadline. */
  action: "pause" | "stop" | "delete";
  /** When it passes, or last passed. It counts only while the sandbox runs. */
  at: string | null;
  /** Whether the sandbox has paused or stopped since this was set. `delete` then only pauses it. */
  renewed: boolean;
}

/** Limits how long a sandbox runs, whether it is in use or not. */
export interface DeadlineRequest {
  /** Seconds until the deadline, from now if the sandbox runs, and otherwise from its next wake. */
  seconds: number;
  /** What happens to the sandbox at the deadline. */
  action?: "pause" | "stop" | "delete";
}

/** What changed between two snapshots, with a person's own files first and generated folders last. */
export interface DiffSummary {
  snapshot: string;
  /** The id of the snapshot that it is compared with. Null means the sandbox's image. */
  against: string | null;
  /** How many files were added. The three totals leave out directories, and `generated` folders. */
  added: number;
  modified: number;
  deleted: number;
  items: Array<SummaryItem>;
  /** How many further items were left out, because of `limit`. */
  more: number;
}

/** Something that happened to a sandbox. */
export interface SandboxEvent {
  /** Later events have greater ids. */
  id: string;
  type: "sandbox.created" | "sandbox.started" | "sandbox.paused" | "sandbox.resumed" | "sandbox.stopped" | "sandbox.lost" | "sandbox.upgraded" | "sandbox.deleted" | "snapshot.created" | "snapshot.failed" | "service.failing" | "command.finished";
  /** The sandbox's name. */
  sandbox: string;
  sandboxId: string;
  at: string;
  /** The details, which depend on the type. */
  data: Record<string, unknown>;
}

/** Runs a command in a sandbox. Give either `command` or `argv`. */
export interface ExecRequest {
  /** A script to run with bash, or with sh if the image has no bash. */
  command?: string | null;
  /** A program and its arguments, to run without a shell. */
  argv?: Array<string> | null;
  /** The working directory. By default the image's or the named `shell`'s. `~/` is the user's home. */
  cwd?: string | null;
  /** Extra environment variables, for this command only. */
  env?: Record<string, string>;
  /** The user to run as: a name or a uid, with an optional `:group`. By default the image's user. */
  user?: string | null;
  stdin?: string;
  /** If true, stdin stays open for more input, which is sent to `commands/{id}/stdin`. */
  keepStdinOpen?: boolean;
  /** Seconds until the command and all its processes are killed. Null means no limit, which is the default with `background`. */
  timeout?: number | null;
  /** The name of a saved shell. Commands that use it share a directory, variables, functions and aliases. */
  shell?: string | null;
  /** The encoding of `stdin`, `stdout` and `stderr`. Use `base64` for binary data. */
  encoding?: "utf-8" | "base64";
  /** The maximum bytes of each output stream in the result. Longer output loses its middle. */
  maxOutput?: number;
  /** If true, the reply comes at once, and the command goes on running. */
  background?: boolean;
  /** An id that makes retries safe: a repeat joins the running command, or gets its result again. */
  id?: string | null;
  /** Marks a program's own housekeeping. The timeline leaves it out, and the console folds it away. */
  internal?: boolean;
}

/** The result of a command that has ended. */
export interface ExecResult {
  id: string;
  /** The id of the session in which the command ran. If it has changed, all earlier processes are gone. */
  session: string | null;
  stdout: string;
  stderr: string;
  encoding: "utf-8" | "base64";
  timedOut: boolean;
  /** Whether the command failed after a process in the sandbox was killed for lack of memory. */
  outOfMemory: boolean;
  /** Whether part of the output was left out. */
  truncated: boolean;
  /** Messages from sandboxd about the command, such as that a connection was refused. */
  notices: Array<string>;
  /** The command's exit code, or 128 + N if signal N ended it. */
  exitCode: number;
  /** How long the command ran, in seconds. */
  duration: number;
}

/** The last event of a streamed command, with its result. */
export interface ExitEvent {
  id: string;
  /** The id of the session in which the command ran. If it has changed, all earlier processes are gone. */
  session: string | null;
  stdout: string;
  stderr: string;
  encoding: "utf-8" | "base64";
  timedOut: boolean;
  /** Whether the command failed after a process in the sandbox was killed for lack of memory. */
  outOfMemory: boolean;
  /** Whether part of the output was left out. */
  truncated: boolean;
  /** Messages from sandboxd about the command, such as that a connection was refused. */
  notices: Array<string>;
  /** The command's exit code, or 128 + N if signal N ended it. */
  exitCode: number;
  /** How long the command ran, in seconds. */
  duration: number;
  type: "exit";
}

/** Exposes a port of a sandbox at a URL of its own. */
export interface ExposeRequest {
  /** If true, anyone who has the URL may use it. Otherwise visitors need its key or an API token. */
  public?: boolean;
  /** The `Host` that the app sees, such as `localhost`, for apps that refuse other names. By default, the app sees the preview's own host. */
  host?: string | null;
}

/** A change in a watched directory. */
export interface FileChange {
  /** A moved entry has `rename` for its old path, and `create` for its new path. */
  type: "create" | "write" | "remove" | "rename" | "chmod";
  /** The entry's path, relative to the watched directory. */
  name: string;
  path: string;
}

/** A file, directory or other entry in a sandbox. */
export interface FileInfo {
  name: string;
  path: string;
  type: "file" | "directory" | "symlink" | "fifo" | "socket" | "device";
  size: number;
  /** The permission bits, in octal. */
  mode: string;
  uid: number;
  gid: number;
  modifiedAt: string;
  /** For a symbolic link, the path that it points to. */
  target: string | null;
  /** For a symbolic link, the type of what it points to, if that exists. */
  targetType: "file" | "directory" | "symlink" | "fifo" | "socket" | "device" | null;
  /** The name of `uid` in the sandbox, if it has one. */
  owner: string | null;
  group: string | null;
  /** The file's extended attributes whose names begin with `user.sandboxd.`, without that prefix. */
  metadata: Record<string, string>;
}

/** Copies a sandbox under a new name. Settings that are not given are the original's, except `secrets`. */
export interface ForkRequest {
  /** Environment variables, added to those of the image. */
  env?: Record<string, string>;
  /** The limit on CPU use, in cores. */
  cpus?: number;
  memoryMb?: number;
  /** The limit on the size of the sandbox's files, not counting its image. Null for no limit. */
  diskMb?: number | null;
  /** Seconds without use after which the sandbox is paused. Null for never. */
  idleTimeout?: number | null;
  /** Seconds for which an idle sandbox stays paused, with its processes, before it is stopped. It is 0 if `idleTimeout` is given without it, and the sandbox is then stopped as soon as it is idle. */
  pauseFor?: number;
  /** Seconds after the last use for which background work may keep the sandbox running. */
  maxUnattended?: number;
  /** Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never. */
  deleteAfter?: number | null;
  /** Your own keys and values, by which lists of sandboxes can be filtered. */
  labels?: Record<string, string>;
  /** Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop. */
  snapshotInterval?: number | null;
  retention?: Retention;
  network?: Network;
  /** Headers that are added to the sandbox's HTTPS requests, each under a name of your choice. */
  secrets?: Record<string, Secret>;
  /** Long-running commands by name, which start whenever the sandbox wakes, and again after a crash. */
  services?: Record<string, Service>;
  /** The name of the new sandbox. */
  name: string;
  /** If true, the new sandbox gets the original's secrets. */
  inheritSecrets?: boolean;
}

/** Where a sandbox may connect to. */
export interface Network {
  /** `public` allows any public address, `allowlist` only those that match `allow`, and `none` nothing. `direct` gives an ordinary container network with no proxy, if the operator allows that. */
  mode?: "public" | "allowlist" | "none" | "direct";
  /** Domains, wildcards such as *.example.com, and CIDRs, each with an optional port. Giving any implies the mode `allowlist`. */
  allow?: Array<string>;
  /** Other sandboxes that this sandbox reaches on any port, each by a host name: `{"db": "shop-db"}`. A connection wakes the other sandbox. Peers work in every mode but `direct`. */
  peers?: Record<string, string>;
}

/** A piece of streamed output. */
export interface OutputEvent {
  type: "stdout" | "stderr";
  data: string;
  encoding: "utf-8" | "base64";
  /** How many bytes before `data` were dropped, because nobody read them in time. */
  skipped: number;
  /** The byte offset in this stream from which to resume after this event. */
  nextOffset: number;
}

/** One version in the history of a path. */
export interface PathVersion {
  /** The id of the first snapshot that has this version, or in which the path is deleted. */
  snapshot: string;
  createdAt: string;
  /** How the path changed. `damaged` means that damage prevents looking it up in that snapshot. */
  change: "added" | "modified" | "deleted" | "damaged";
  /** The path's entry in that snapshot. Null if it is deleted or damaged. */
  entry: TreeEntry | null;
}

/** An exposed port of a sandbox, and the URL that reaches it. */
export interface Preview {
  port: number;
  /** The port's URL, which stays the same for the sandbox's whole life. */
  url: string;
  public: boolean;
  /** The key that opens this one port, until it is closed. Null if public, or for a read-only token. */
  key: string | null;
  /** A link for a browser: the URL, with the key if one is needed. */
  link: string;
  /** The `Host` that the app sees, or null if it sees the preview's own. */
  host: string | null;
}

/** How to tell that a service is ready. Give either `port` or `command`. */
export interface Readiness {
  /** The service is ready once this port accepts connections. */
  port?: number | null;
  /** The service is ready once this script exits with 0. It has the service's `cwd`, `env` and `user`. */
  command?: string | null;
}

/** The result of restoring a path from a snapshot. */
export interface RestoreResult {
  /** The path's entry in the snapshot. If `exact` deleted the path, the entry that was deleted. */
  entry: TreeEntry;
  /** The id of the snapshot that the path was copied from. */
  snapshot: string;
  /** The id of a snapshot from just before the restore. To undo, restore the path from it with `exact`. */
  replacedSnapshot: string;
  /** What the restore changed. It has no items if the path already was as in the snapshot. */
  changes: DiffSummary | null;
  /** The ids of damaged snapshots that were skipped in the search for the last different version. */
  damaged: Array<string>;
}

/** How long snapshots are retained. The latest snapshot and labelled snapshots never expire. */
export interface Retention {
  /** Retain every snapshot up to this age, in seconds. */
  all?: number;
  /** Retain the last snapshot of each hour up to this age, in seconds. */
  hourly?: number;
  /** Retain the last snapshot of each day (UTC) up to this age, in seconds. */
  daily?: number;
  /** Of the snapshots that these rules retain, keep only this many of the newest. Null for no limit. */
  count?: number | null;
}

/** A sandbox after a rollback. */
export interface RollbackResult {
  /** Environment variables, added to those of the image. */
  env: Record<string, string>;
  /** The limit on CPU use, in cores. */
  cpus: number;
  memoryMb: number;
  /** The limit on the size of the sandbox's files, not counting its image. Null for no limit. */
  diskMb: number | null;
  /** Seconds without use after which the sandbox is paused. Null for never. */
  idleTimeout: number | null;
  /** Seconds for which an idle sandbox stays paused, with its processes, before it is stopped. It is 0 if `idleTimeout` is given without it, and the sandbox is then stopped as soon as it is idle. */
  pauseFor: number;
  /** Seconds after the last use for which background work may keep the sandbox running. */
  maxUnattended: number;
  /** Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never. */
  deleteAfter: number | null;
  /** Your own keys and values, by which lists of sandboxes can be filtered. */
  labels: Record<string, string>;
  /** Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop. */
  snapshotInterval: number | null;
  retention: Retention;
  network: Network;
  /** Headers that are added to the sandbox's HTTPS requests, each under a name of your choice. */
  secrets: Record<string, SecretInfo>;
  /** Long-running commands by name, which start whenever the sandbox wakes, and again after a crash. */
  services: Record<string, Service>;
  /** The name of any Linux container image. Null for the daemon's default image. */
  image: string | null;
  /** If false, the sandbox is deleted when it stops. */
  persistent: boolean;
  /** The snapshot whose files and image the sandbox starts with: an id, a sandbox's name, or NAME:LABEL. */
  fromSnapshot: string | null;
  /** The template whose files and settings the sandbox starts with. Settings that are given override its. */
  template: string | null;
  source: Source | null;
  /** A bash script that runs once, after `source` is downloaded. If it fails, the sandbox is not created. */
  onCreate: string | null;
  id: string;
  name: string;
  state: "starting" | "running" | "stopping" | "stopped";
  /** Whether the sandbox's processes are frozen until its next use. Its `state` is then `running`. */
  paused: boolean;
  createdAt: string;
  lastUsedAt: string | null;
  /** The id of the sandbox's latest snapshot. */
  snapshot: string | null;
  /** When the sandbox's files were last saved, or found to be unchanged. */
  savedAt: string | null;
  /** Why the sandbox's files could not be saved, if the last attempt failed. */
  saveError: string | null;
  session: CurrentSession | null;
  /** The `Sandboxd-Caller` header of the last call that could change files. */
  caller: string | null;
  /** When `caller` last changed. Every call since then that could change files had the same header. */
  callerSince: string;
  /** The id of the image that the sandbox's files are based on. */
  imageId: string | null;
  /** Whether the name in `image` now stands for another image. It is checked only in the reply to a GET. */
  imageOutdated: boolean | null;
  deadline: Deadline | null;
  /** The services that keep crashing. */
  failingServices: Array<string>;
  /** The limits that the container engine cannot enforce, among `memoryMb`, `cpus` and `pidsLimit`. */
  unenforcedLimits: Array<string>;
  /** In the reply to PUT: the given settings that differ from the existing sandbox's and were ignored. */
  ignoredSettings: Array<string>;
  /** In the reply to a PUT that created the sandbox: what it did not get from its snapshot or template. */
  notices: Array<string>;
  /** The id of the snapshot from just before the rollback. Roll back to it to undo the rollback. */
  replacedSnapshot: string | null;
}

/** A sandbox, with its settings and its current state. */
export interface SandboxInfo {
  /** Environment variables, added to those of the image. */
  env: Record<string, string>;
  /** The limit on CPU use, in cores. */
  cpus: number;
  memoryMb: number;
  /** The limit on the size of the sandbox's files, not counting its image. Null for no limit. */
  diskMb: number | null;
  /** Seconds without use after which the sandbox is paused. Null for never. */
  idleTimeout: number | null;
  /** Seconds for which an idle sandbox stays paused, with its processes, before it is stopped. It is 0 if `idleTimeout` is given without it, and the sandbox is then stopped as soon as it is idle. */
  pauseFor: number;
  /** Seconds after the last use for which background work may keep the sandbox running. */
  maxUnattended: number;
  /** Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never. */
  deleteAfter: number | null;
  /** Your own keys and values, by which lists of sandboxes can be filtered. */
  labels: Record<string, string>;
  /** Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop. */
  snapshotInterval: number | null;
  retention: Retention;
  network: Network;
  /** Headers that are added to the sandbox's HTTPS requests, each under a name of your choice. */
  secrets: Record<string, SecretInfo>;
  /** Long-running commands by name, which start whenever the sandbox wakes, and again after a crash. */
  services: Record<string, Service>;
  /** The name of any Linux container image. Null for the daemon's default image. */
  image: string | null;
  /** If false, the sandbox is deleted when it stops. */
  persistent: boolean;
  /** The snapshot whose files and image the sandbox starts with: an id, a sandbox's name, or NAME:LABEL. */
  fromSnapshot: string | null;
  /** The template whose files and settings the sandbox starts with. Settings that are given override its. */
  template: string | null;
  source: Source | null;
  /** A bash script that runs once, after `source` is downloaded. If it fails, the sandbox is not created. */
  onCreate: string | null;
  id: string;
  name: string;
  state: "starting" | "running" | "stopping" | "stopped";
  /** Whether the sandbox's processes are frozen until its next use. Its `state` is then `running`. */
  paused: boolean;
  createdAt: string;
  lastUsedAt: string | null;
  /** The id of the sandbox's latest snapshot. */
  snapshot: string | null;
  /** When the sandbox's files were last saved, or found to be unchanged. */
  savedAt: string | null;
  /** Why the sandbox's files could not be saved, if the last attempt failed. */
  saveError: string | null;
  session: CurrentSession | null;
  /** The `Sandboxd-Caller` header of the last call that could change files. */
  caller: string | null;
  /** When `caller` last changed. Every call since then that could change files had the same header. */
  callerSince: string;
  /** The id of the image that the sandbox's files are based on. */
  imageId: string | null;
  /** Whether the name in `image` now stands for another image. It is checked only in the reply to a GET. */
  imageOutdated: boolean | null;
  deadline: Deadline | null;
  /** The services that keep crashing. */
  failingServices: Array<string>;
  /** The limits that the container engine cannot enforce, among `memoryMb`, `cpus` and `pidsLimit`. */
  unenforcedLimits: Array<string>;
  /** In the reply to PUT: the given settings that differ from the existing sandbox's and were ignored. */
  ignoredSettings: Array<string>;
  /** In the reply to a PUT that created the sandbox: what it did not get from its snapshot or template. */
  notices: Array<string>;
}

/** A header that is added to a sandbox's HTTPS requests to one domain. Its value stays outside. */
export interface Secret {
  /** One host, such as api.example.com, with a port unless that is 443. */
  domain: string;
  header?: string;
  /** The header's whole value, such as `Bearer ...`. Never returned. Omit it to keep the current value. */
  value?: string | null;
}

/** A header that is added to a sandbox's HTTPS requests to one domain. Its value stays outside. */
export interface SecretInfo {
  /** One host, such as api.example.com, with a port unless that is 443. */
  domain: string;
  header?: string;
}

/** A long-running command that starts whenever the sandbox wakes, and is restarted if it crashes. */
export interface Service {
  /** A script to run with bash. It should stay in the foreground. */
  command: string;
  cwd?: string | null;
  env?: Record<string, string>;
  user?: string | null;
  /** Seconds between SIGTERM and SIGKILL when the service is stopped. */
  stopTimeout?: number;
  /** How to tell that the service is ready. By default, it is ready as soon as it has started. */
  ready?: Readiness | null;
  /** The services that must be ready before this one starts. They are stopped after it. */
  after?: Array<string>;
}

/** The current state of a service. */
export interface ServiceInfo {
  name: string;
  /** `restarting` follows a crash, `exited` follows exit code 0, and `stopped` means that the sandbox is. */
  state: "starting" | "running" | "restarting" | "exited" | "stopped";
  /** Whether the service has passed its `ready` check since it last started. */
  ready: boolean;
  /** How often the service was restarted after a crash, since the sandbox woke. */
  restarts: number;
  startedAt: string | null;
  /** The exit code of the service's last run that ended. */
  exitCode: number | null;
}

/** A current or past session: one run of a sandbox's container, from wake to stop. */
export interface SessionInfo {
  id: string;
  /** How the container began: `created` new, `restarted` with its files, or `restored` from a snapshot. */
  origin: "created" | "restarted" | "restored";
  startedAt: string;
  endedAt: string | null;
  /** Why the session ended. One of `stopped`, `idle`, `capacity`, `memory`, `ranWhilePaused`, `rollback`, `upgrade`, `drained`, `deadline`, `snapshot`, `recovered`, `crashed` or `lost`. */
  endReason: string | null;
  /** For a `lost` session: the changes from this time until `endedAt` are in no snapshot. */
  lostSince: string | null;
  cpuSeconds: number | null;
  peakMemoryBytes: number | null;
}

/** All settings of a sandbox, including those that can be given only at creation. */
export interface Settings {
  /** Environment variables, added to those of the image. */
  env?: Record<string, string>;
  /** The limit on CPU use, in cores. */
  cpus?: number;
  memoryMb?: number;
  /** The limit on the size of the sandbox's files, not counting its image. Null for no limit. */
  diskMb?: number | null;
  /** Seconds without use after which the sandbox is paused. Null for never. */
  idleTimeout?: number | null;
  /** Seconds for which an idle sandbox stays paused, with its processes, before it is stopped. It is 0 if `idleTimeout` is given without it, and the sandbox is then stopped as soon as it is idle. */
  pauseFor?: number;
  /** Seconds after the last use for which background work may keep the sandbox running. */
  maxUnattended?: number;
  /** Seconds without use after which the sandbox is deleted. Labelled snapshots stay. Null for never. */
  deleteAfter?: number | null;
  /** Your own keys and values, by which lists of sandboxes can be filtered. */
  labels?: Record<string, string>;
  /** Seconds within which changed files are saved while the sandbox runs. Null to save only at a stop. */
  snapshotInterval?: number | null;
  retention?: Retention;
  network?: Network;
  /** Headers that are added to the sandbox's HTTPS requests, each under a name of your choice. */
  secrets?: Record<string, Secret>;
  /** Long-running commands by name, which start whenever the sandbox wakes, and again after a crash. */
  services?: Record<string, Service>;
  /** The name of any Linux container image. Null for the daemon's default image. */
  image?: string | null;
  /** If false, the sandbox is deleted when it stops. */
  persistent?: boolean;
  /** The snapshot whose files and image the sandbox starts with: an id, a sandbox's name, or NAME:LABEL. */
  fromSnapshot?: string | null;
  /** The template whose files and settings the sandbox starts with. Settings that are given override its. */
  template?: string | null;
  source?: Source | null;
  /** A bash script that runs once, after `source` is downloaded. If it fails, the sandbox is not created. */
  onCreate?: string | null;
}

/** Sends a signal to a command and all its processes. */
export interface SignalRequest {
  signal?: "SIGHUP" | "SIGINT" | "SIGQUIT" | "SIGKILL" | "SIGUSR1" | "SIGUSR2" | "SIGTERM" | "SIGCONT" | "SIGSTOP" | "SIGWINCH";
}

/** A snapshot: an unchangeable copy of all of a sandbox's files at one moment. */
export interface SnapshotInfo {
  id: string;
  /** The name of the sandbox that the snapshot belongs to. */
  sandbox: string;
  sandboxId: string;
  /** The id of the nearest earlier snapshot in its lineage that still exists. */
  parent: string | null;
  /** The id of the snapshot that this one copies, if a rollback, a fork or `fromSnapshot` made it. */
  source: string | null;
  /** A labelled snapshot outlives its sandbox, and does not expire unless it has `expiresAt`. */
  label: string | null;
  /** When a labelled snapshot is deleted, unless a sandbox is made from it before then. */
  expiresAt: string | null;
  /** The snapshot does not expire before this time. */
  keepUntil: string | null;
  /** Why the snapshot was taken, such as `auto`, `manual` or `stopped`. */
  reason: string;
  /** Free text from whoever took the snapshot. For an agent's turn, the start of its prompt. */
  note: string | null;
  createdAt: string;
  image: string;
  architecture: string;
  /** The total size of its files. */
  sizeBytes: number;
  /** How much it added to the store, after deduplication and compression. */
  storedBytes: number;
  /** What it cost to take. Null for a snapshot from version 0.1. */
  stats: SnapshotStats | null;
}

/** What it cost to take a snapshot. All is zero for a snapshot that needed no container. */
export interface SnapshotStats {
  /** How many files and directories were looked at, to find the changes. */
  entriesVisited: number;
  /** How much of the changed files was read in the sandbox. */
  bytesRead: number;
  /** How much went from the sandbox to the daemon. */
  bytesSent: number;
  /** How long it took until the files were in the store. */
  seconds: number;
  /** How long the sandbox's processes were stopped for it. */
  frozenSeconds: number;
}

/** A git repository or tarball that a new sandbox downloads, under its own network policy and secrets. */
export interface Source {
  url: string;
  /** If omitted: `tarball` if the URL's path ends in .tar, .tar.gz, .tgz or .tar.xz, and otherwise `git`. */
  type?: "git" | "tarball";
  /** The directory that the files go into. For git it must be empty. */
  path?: string;
  /** For git: the branch, tag or commit to check out. */
  revision?: string | null;
  /** For git: how many commits to fetch. By default, all. */
  depth?: number | null;
  /** For a tarball: how many leading directories to drop from its paths. */
  stripComponents?: number;
}

/** The first event of a streamed command, which gives the command's id. */
export interface StartEvent {
  type: "start";
  id: string;
  /** The id of the command's first process. Only the stream that starts a command has it. */
  pid?: number | null;
}

/** A sandbox's current use of resources. The figures are null while it is stopped. */
export interface Stats {
  running: boolean;
  /** The number of CPU cores in use. */
  cpu: number | null;
  /** The CPU time used since the sandbox woke. */
  cpuSeconds: number | null;
  memoryBytes: number | null;
  peakMemoryBytes: number | null;
  /** The size of the files that count against `diskMb`. */
  diskBytes: number | null;
  processes: number | null;
}

/** One line of a summary: a changed path, or a folder that stands for all the changes in it. */
export interface SummaryItem {
  path: string;
  change: "added" | "modified" | "deleted";
  type: "file" | "directory" | "symlink" | "fifo";
  /** A unified diff, if patches were requested and the path is a text file of at most 1 MiB. */
  patch: string | null;
  /** Why a folder's changes are not listed: it holds dependencies or caches, or it has over 100 changes. */
  folded: "generated" | "large" | null;
  /** For a `large` folder, how many files in it changed. */
  files: number | null;
  /** By how many bytes the file or folder grew. Negative if it shrank. */
  sizeChange: number;
}

/** A template: files and settings that new sandboxes can begin with. */
export interface TemplateInfo {
  /** This changes when the template is replaced. */
  id: string;
  name: string;
  /** Null for a built-in template. */
  createdAt: string | null;
  image: string;
  /** Null for a built-in template that has not been built yet. */
  imageId: string | null;
  /** The settings that the template gives. A sandbox gets the defaults for the others. */
  settings: Record<string, unknown>;
  /** The size of the template's files that differ from its image's. */
  sizeBytes: number;
  /** Whether the engine has the template as an image layer, so that its sandboxes start quickly. */
  cached: boolean;
}

/** Something that happened in a sandbox, or to it. */
export interface TimelineItem {
  id: string;
  kind: "turn" | "snapshot" | "command" | "session" | "failure";
  at: string;
  /** A turn's prompt, a command, or else a sentence that says what happened. */
  text: string;
  /** A snapshot's note, who ran a command, or the cause of a failure. */
  detail: string | null;
  /** A snapshot's label. */
  label: string | null;
  command: CommandSummary | null;
  /** For a turn or a snapshot: the first few paths that changed, and the snapshots before and after. */
  changes: DiffSummary | null;
}

/** A file, directory or other entry in a snapshot. */
export interface TreeEntry {
  name: string;
  path: string;
  type: "file" | "directory" | "symlink" | "fifo";
  /** The size in bytes. For a directory, the total size of all files below it. */
  size: number;
  /** The permission bits, in octal. */
  mode: string;
  uid: number;
  gid: number;
  modifiedAt: string;
  /** For a symbolic link, the path that it points to. */
  target: string | null;
}

/** A file that was just written. */
export interface WrittenFile {
  path: string;
  size: number;
  /** The permission bits, in octal. */
  mode: string;
}
