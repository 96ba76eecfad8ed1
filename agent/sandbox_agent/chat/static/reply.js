// Draws the assistant's message of one turn, from its stored parts and from the chunks of a stream.
import { callCard, SHOWN } from "./calls.js";
import { changedFiles } from "./changes.js";
import { copyButton } from "./code.js";
import { button, fill, h, externalLink } from "./dom.js";
import { markdown } from "./markdown.js";
import { previewCard } from "./preview.js";

// The statuses that are shown as a stop and not as a failure. The run's `detail` names the limit.
const STOPS = ["max_rounds", "max_cost", "max_time", "max_tokens", "repetition", "interrupted", "unfinished"];
const DETAILS = { interrupted: "Its commands were killed.", unfinished: "It was cut off, or goes on in another program." };
const STATES = {
  "tool-approval-request": "approval-requested",
  "tool-output-available": "output-available",
  "tool-output-error": "output-error",
  "tool-output-denied": "output-denied",
};

export function spending(usage) {
  if (!usage?.inputTokens) return "";
  const cost = usage.cost == null ? "Cost unknown" : `$${usage.cost.toFixed(usage.cost < 0.1 ? 4 : 2)}`;
  return `${cost} · ${Math.round(usage.cacheReadRatio * 100)}% from cache`;
}

export class Reply {
  metadata = {};
  #parts = h(".stack.parts");
  #sources = h(".row.sources");
  #ending = h("div");
  #views = new Map(); // by the id of a text or a call
  #stale = new Set();
  #step = [];
  #onContinue;
  #path;
  element = h("article.stack.assistant", this.#parts, this.#sources, this.#ending);

  /**
   * `path` is the turn's place in the API.
   * `onContinue` is called to continue the turn, with the parts to send: answers to approval requests, or none.
   */
  constructor(path, onContinue, { parts = [], metadata = {} } = {}) {
    this.#path = path;
    this.#onContinue = onContinue;
    this.metadata = metadata;
    for (const part of parts) this.#add(part, part.toolCallId ?? {});
  }

  take(chunk) {
    Object.assign(this.metadata, chunk.messageMetadata);
    const { type, toolCallId } = chunk;
    if (type === "start-step") this.#step = [];
    else if (type === "text-start" || type === "reasoning-start") this.#add({ type: type.slice(0, -6), text: "" }, chunk.id);
    else if (type === "text-delta" || type === "reasoning-delta") this.#change(chunk.id).text += chunk.delta;
    else if (type === "tool-input-available") {
      const part = { type: `tool-${chunk.toolName}`, state: "input-available", toolCallId, input: chunk.input };
      this.#add({ ...part, callProviderMetadata: chunk.providerMetadata }, toolCallId);
    } else if (type in STATES) {
      const { output, errorText, approvalId } = chunk;
      const part = Object.assign(this.#change(toolCallId), { state: STATES[type], output, errorText, approval: { id: approvalId } });
      if (errorText) part.live = null; // the error text includes the output
    } else if (type === "data-output") {
      const part = this.#change(chunk.data.toolCallId);
      part.live = ((part.live ?? "") + chunk.data.delta).slice(-SHOWN);
    } else if (["source-url", "data-steer", "data-preview"].includes(type)) this.#add(chunk);
    else if (type === "data-notice") this.#parts.append(h("p.hint", chunk.data.message));
    else if (type === "data-retry") {
      if (chunk.data.void) for (const element of this.#step.splice(0)) element.remove();
      this.#parts.append(h("p.hint.warn", `${chunk.data.reason} Trying again.`));
    }
    if (type === "start" || type === "finish") this.setStatus(this.metadata.status);
  }

  /** Shows the user's answers at once, since the stream says nothing of an approved call until it prints or ends. */
  answered(parts) {
    for (const { state, approval } of parts) Object.assign(this.#change(approval.id), { state, approval });
  }

  setStatus(status) {
    this.metadata.status = status;
    for (const view of this.#views.values()) this.#stale.add(view);
  }

  /** Redraws what has changed. Only the last turn can be continued, and not while the thread is `busy`. */
  draw(isLast, busy) {
    if (!isLast && this.metadata.status === "needs_approval") this.#dropQuestions();
    for (const view of this.#stale) view.update(this.metadata.status === "running");
    this.#stale.clear();
    this.#drawEnding(isLast);
    // Disabled rather than removed, which would lose a reason that is half typed.
    if (isLast) for (const control of this.element.querySelectorAll("fieldset, .ending button")) control.disabled = busy;
  }

  /** Marks the calls that wait for approval as not run, as the server does when a new message comes instead. */
  #dropQuestions() {
    for (const [id, { part }] of this.#views) {
      if (part.state === "approval-requested") Object.assign(this.#change(id), { state: "output-error", errorText: "Not run: a new message came instead." });
    }
  }

  #drawEnding(isLast) {
    const { status, detail, usage, snapshot } = this.metadata;
    const endingKey = JSON.stringify([status, usage, isLast]);
    if (endingKey === this.endingKey) return;
    this.endingKey = endingKey;
    const spent = spending(usage);
    let ending = h("p.hint.ending", ["Finished", spent].filter(Boolean).join(" · "));
    const answer = () => [...this.#views.values()].findLast(({ part }) => part.type === "text")?.part.text ?? "";
    if (status === "completed") ending = h(".row", ending, copyButton("Copy answer", answer));
    else if (status === "running") ending = h("p.hint.working", { role: "status" }, ["Working", spent].filter(Boolean).join(" · "));
    else if (status === "needs_approval") ending = h("p.hint", { role: "status" }, isLast ? "Waiting for you." : "Left unanswered.");
    else {
      const failed = !STOPS.includes(status);
      const words = h(".grow", h("strong", failed ? "Failed before it finished" : "Stopped before it finished"), h("p", DETAILS[status] ?? detail));
      ending = h(`.row.ending.notice.${failed ? "problem" : ""}`, { role: "status" }, words, isLast && button(".small", "Continue", () => this.#onContinue([])));
    }
    fill(this.#ending, snapshot && status !== "running" && changedFiles(this.#path), ending);
  }

  #fileUrl(target) {
    const files = this.metadata.files ?? {};
    const decoded = new URLSearchParams(`name=${target.replace(/[+&]/g, encodeURIComponent)}`).get("name"); // a stray % stays
    const name = [target, decoded].find((each) => Object.hasOwn(files, each));
    return name && `${this.#path}/file?${new URLSearchParams({ name })}`;
  }

  #change(id) {
    const view = this.#views.get(id);
    this.#stale.add(view);
    return view.part;
  }

  #add(part, id) {
    let view;
    if (part.type === "source-url") return this.#sources.append(h("span.badge.clip", externalLink(part.url, part.title || part.url)));
    if (part.type === "data-steer") return this.#parts.append(h(".user", part.data.text));
    if (part.type === "data-preview") return this.#parts.append(previewCard(part.data));
    if (part.type === "text") {
      view = { element: h(".markdown"), update: () => fill(view.element, markdown(part.text, (name) => this.#fileUrl(name))) };
    } else if (part.type === "reasoning") {
      const text = h("p");
      view = { element: h("details.thought", h("summary", "Thinking"), text), update: () => fill(text, part.text) };
    } else if (part.toolCallId) {
      view = callCard(part, (approval) => this.#onContinue([{ type: part.type, state: "approval-responded", approval }]));
    } else return;
    this.#views.set(id, Object.assign(view, { part }));
    this.#stale.add(view);
    this.#step.push(view.element);
    (this.#views.get(part.callProviderMetadata?.sandboxAgent.parent)?.inside ?? this.#parts).append(view.element);
  }
}
