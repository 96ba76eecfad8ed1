export { type BashInput, bashTool, type BashToolOptions, type ToolCall } from "./bash-tool.js";
export { Client, type ClientOptions } from "./client.js";
export type { CodeEvent, CodeOptions } from "./code.js";
export type { ExecEvent, ExecOptions } from "./commands.js";
export * from "./errors.js";
export { Sandbox } from "./sandbox.js";
export { Snapshot } from "./snapshot.js";
export type { Bytes, Data } from "./transport.js";
export type * from "./types.js";
