import { checkName } from "./names.js";
import type { Abortable, Bytes, Transport } from "./transport.js";
import type * as api from "./types.js";

/** A handle on one snapshot. Its files are read from the store, with no container. */
export class Snapshot {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(
    transport: Transport,
    readonly id: string,
  ) {
    this.#transport = transport;
    this.#path = `/snapshots/${checkName(id, "snapshot id")}`;
  }

  info() {
    return this.#transport.json<api.SnapshotInfo>({ path: this.#path });
  }

  /** Set the label, or remove it with null. */
  update(changes: { label: string | null }) {
    return this.#transport.json<api.SnapshotInfo>({ method: "PATCH", path: this.#path, json: changes });
  }

  delete() {
    return this.#transport.json<void>({ method: "DELETE", path: this.#path, once: true });
  }

  /** Iterate over this snapshot and its ancestors. */
  lineage() {
    return this.#transport.pages<api.SnapshotInfo>({ path: `${this.#path}/lineage` });
  }

  /** Iterate over a directory's entries. */
  tree(path = "/") {
    return this.#transport.pages<api.TreeEntry>({ path: `${this.#path}/tree`, query: { path } });
  }

  readFile(path: string, { signal }: Abortable = {}): Promise<Bytes> {
    return this.#transport.bytes({ path: `${this.#path}/files`, query: { path }, signal });
  }

  streamFile(path: string, { signal }: Abortable = {}): Promise<ReadableStream<Bytes>> {
    return this.#transport.body({ path: `${this.#path}/files`, query: { path }, signal });
  }

  /** Return a tar of a path. */
  export(path = "/", { signal }: Abortable = {}): Promise<ReadableStream<Bytes>> {
    return this.#transport.body({ path: `${this.#path}/export`, query: { path }, signal });
  }

  /** Iterate over the changes since the snapshot `against`, by default the parent. */
  diff(against?: string, options: { path?: string; patch?: boolean; internal?: boolean; order?: "path" | "relevance" } = {}) {
    return this.#transport.pages<api.Change>({ path: `${this.#path}/diff`, query: { ...options, against } });
  }

  /** Summarise the changes since the snapshot `against` or a time, with generated folders folded. */
  summary(against?: string, options: { since?: Date; path?: string; limit?: number } = {}) {
    const query = { ...options, against, since: options.since?.toISOString() };
    return this.#transport.json<api.DiffSummary>({ path: `${this.#path}/summary`, query });
  }
}
