import { InvalidRequestError, UnauthorizedError } from "./errors.js";
import { camelCase, checkName } from "./names.js";
import { Sandbox } from "./sandbox.js";
import { Snapshot } from "./snapshot.js";
import { type Abortable, type Request, Transport } from "./transport.js";
import type * as api from "./types.js";

export interface ClientOptions {
  /** By default SANDBOXD_URL, or else http://127.0.0.1:7450. */
  url?: string;
  /** By default SANDBOXD_TOKEN. */
  token?: string;
  /** How often a failed request is sent again, if that is safe. By default 3. */
  retries?: number;
  /** Gets notices, such as that an existing sandbox kept its own settings. By default `console.warn`. */
  onWarning?(message: string): void;
}

interface SandboxFilter extends Partial<Pick<api.SandboxInfo, "state" | "paused">> {
  prefix?: string;
  search?: string;
  /** A label whose value is null matches any value. */
  labels?: Record<string, string | null>;
  image?: string;
  olderThan?: number;
  unusedFor?: number;
  sort?: "created" | "last_used";
}

interface EventFilter {
  sandbox?: string;
  types?: Array<api.SandboxEvent["type"]>;
  /** The id of the last event to leave out. */
  after?: string;
}

type Opening = api.Settings & Abortable & { create?: boolean; wake?: boolean };
type Templating = api.Changes & { sandbox?: string; snapshot?: string };
type Building = Abortable & { onOutput?(text: string): void };
type Scripting = api.Settings & Building;

export class Client {
  readonly #transport: Transport;

  constructor({ url, token, retries = 3, onWarning = console.warn }: ClientOptions = {}) {
    const env = (globalThis as { process?: { env?: Record<string, string> } }).process?.env ?? {};
    url = (url || env.SANDBOXD_URL || "http://127.0.0.1:7450").replace(/\/+$/, "");
    token = (token || env.SANDBOXD_TOKEN || "").trim();
    if (!token) {
      const advice = "Set SANDBOXD_TOKEN, or pass `token`. `sandboxd token create NAME` makes one.";
      throw new UnauthorizedError("no_token", `There is no token. ${advice}`);
    }
    if (!/^[ -~]+$/.test(token)) {
      throw new InvalidRequestError("invalid_token", "The token must be one line of ASCII text.");
    }
    if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
      throw new InvalidRequestError("invalid_url", `${JSON.stringify(url)} is not an http:// or https:// URL.`);
    }
    this.#transport = new Transport(url, token, retries, onWarning);
  }

  /**
   * Return a handle on a sandbox, after creating it if necessary and waking it.
   *
   * Settings apply only at creation. With `create: false` the sandbox must exist, and is not woken.
   */
  async sandbox(
    name: string,
    { create = true, wake = true, signal, ...settings }: Opening = {},
  ): Promise<Sandbox> {
    if (!create && Object.values(settings).some((value) => value !== undefined)) {
      throw new InvalidRequestError("invalid_request", "Settings apply at creation. To change them, use update().");
    }
    const path = `/sandboxes/${checkName(name, "sandbox name")}`;
    const request: Request = create ? { method: "PUT", path, query: { wake }, json: settings } : { path };
    const { status, body } = await this.#transport.reply<api.SandboxInfo>({ ...request, signal });
    if (body.ignoredSettings.length) {
      const ignored = body.ignoredSettings.map(camelCase).join(", ");
      this.#transport.warn(`Sandbox ${name} already exists, and keeps its own ${ignored}.`);
    }
    for (const notice of body.notices) this.#transport.warn(notice);
    return new Sandbox(this.#transport, name, status === 201);
  }

  /** Iterate over the sandboxes that match every filter, newest first. */
  sandboxes({ labels = {}, ...filter }: SandboxFilter = {}) {
    const label = Object.entries(labels).map(([key, value]) => (value === null ? key : `${key}=${value}`));
    return this.#transport.pages<api.SandboxInfo>({ path: "/sandboxes", query: { ...filter, label } });
  }

  /** Return a handle on a snapshot. This sends no request. */
  snapshot(id: string): Snapshot {
    return new Snapshot(this.#transport, id);
  }

  /** Iterate over the snapshots of all sandboxes, newest first. */
  snapshots(filter: { sandbox?: string; label?: string; parent?: string } = {}) {
    return this.#transport.pages<api.SnapshotInfo>({ path: "/snapshots", query: filter });
  }

  /** Find a snapshot by its id, by NAME:LABEL, or by a sandbox's name for its latest. */
  async findSnapshot(reference: string, { sandbox }: { sandbox?: string } = {}): Promise<api.SnapshotInfo> {
    const request = { path: "/snapshots", query: { reference: reference ?? "", sandbox } };
    return (await this.#transport.json<{ items: api.SnapshotInfo[] }>(request)).items[0];
  }

  /** Make or replace a template, from either a sandbox or a snapshot. */
  async putTemplate(name: string, { sandbox, snapshot, ...settings }: Templating) {
    const json = { sandbox, snapshot, settings };
    return this.#transport.json<api.TemplateInfo>({ method: "PUT", path: templatePath(name), json });
  }

  /** Make or replace a template by running a bash script in a temporary sandbox with these settings. */
  async buildTemplate(name: string, script?: string | null, { onOutput, signal, ...settings }: Scripting = {}) {
    const json = { script, settings };
    return this.#build({ method: "POST", path: `${templatePath(name)}/build`, json, once: true, signal }, onOutput);
  }

  /** Build a built-in template now, unless it is built. */
  async prepareTemplate(name: string, { onOutput, signal }: Building = {}) {
    return this.#build({ method: "POST", path: `${templatePath(name)}/prepare`, signal }, onOutput);
  }

  async template(name: string) {
    return this.#transport.json<api.TemplateInfo>({ path: templatePath(name) });
  }

  templates() {
    return this.#transport.pages<api.TemplateInfo>({ path: "/templates" });
  }

  async deleteTemplate(name: string) {
    return this.#transport.json<void>({ method: "DELETE", path: templatePath(name), once: true });
  }

  /** Iterate over the stored events, oldest first. */
  events({ types, ...filter }: EventFilter & { newestFirst?: boolean } = {}) {
    return this.#transport.pages<api.SandboxEvent>({ path: "/events", query: { ...filter, type: types } });
  }

  /** Yield the stored events, and then each new one. None is missed or repeated if the daemon restarts. */
  async *followEvents({ types, signal, ...filter }: EventFilter & Abortable = {}) {
    const query = { ...filter, type: types, follow: true };
    const request: Request = { path: "/events", query, signal, survivesRestart: "once sent" };
    for await (const event of this.#transport.events<api.SandboxEvent>(request, [], () => request)) {
      query.after = event.id;
      yield event;
    }
  }

  async #build(request: Request, onOutput: Building["onOutput"]): Promise<api.TemplateInfo> {
    type Built = api.TemplateInfo & { type: "result" };
    let built!: Built; // the stream throws if it has none
    for await (const event of this.#transport.events<api.BuildOutput | Built>(request, ["result"])) {
      if (event.type === "output") onOutput?.(event.text);
      else built = event;
    }
    const { type, ...template } = built;
    return template;
  }
}

const templatePath = (name: string) => `/templates/${checkName(name, "template's name")}`;
