// The assistant's message of one turn, drawn from its stored parts and from the chunks of a stream.
import { callCard, SHOWN } from "./calls.js";
import { button, fill, h, outward } from "./dom.js";
import { markdown } from "./markdown.js";

// Endings that are no fault. The run's `detail` names the limit.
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
  #goOn;
  element = h("article.stack.assistant", this.#parts, this.#sources, this.#ending);

  /** `goOn` gets the parts to send: answers to approvals, or none. */
  constructor(goOn, { parts = [], metadata = {} } = {}) {
    this.#goOn = goOn;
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
      if (errorText) part.live = null; // it holds the output too
    } else if (type === "data-output") {
      const part = this.#change(chunk.data.toolCallId);
      part.live = ((part.live ?? "") + chunk.data.delta).slice(-SHOWN);
    } else if (type === "source-url") this.#add(chunk);
    else if (type === "data-notice") this.#parts.append(h("p.hint", chunk.data.message));
    else if (type === "data-retry") {
      if (chunk.data.void) for (const element of this.#step.splice(0)) element.remove();
      this.#parts.append(h("p.hint.warn", `${chunk.data.reason} Trying again.`));
    }
    if (type === "start" || type === "finish") this.settle(this.metadata.status);
  }

  /** The stream says nothing of an approved call until it prints or ends. */
  answered(parts) {
    for (const { state, approval } of parts) Object.assign(this.#change(approval.id), { state, approval });
  }

  settle(status) {
    this.metadata.status = status;
    for (const view of this.#views.values()) if (view.part.toolCallId) this.#stale.add(view);
  }

  /** Only the last turn can go on, and not while the thread is `busy`. */
  draw(isLast, busy) {
    if (!isLast && this.metadata.status === "needs_approval") this.#dropQuestions();
    for (const view of this.#stale) view.update(this.metadata.status === "running");
    this.#stale.clear();
    this.#drawEnding(isLast);
    // Disabled rather than removed, which would lose a reason that is half typed.
    if (isLast) for (const control of this.element.querySelectorAll("fieldset, .ending button")) control.disabled = busy;
  }

  /** As the server does when a new message comes instead of an answer. */
  #dropQuestions() {
    for (const [id, { part }] of this.#views) {
      if (part.state === "approval-requested") Object.assign(this.#change(id), { state: "output-error", errorText: "Not run: a new message came instead." });
    }
  }

  #drawEnding(isLast) {
    const { status, detail, usage } = this.metadata;
    const look = JSON.stringify([status, usage, isLast]);
    if (look === this.look) return;
    this.look = look;
    const spent = spending(usage);
    let ending = h("p.hint.ending", ["Finished", spent].filter(Boolean).join(" · "));
    if (status === "running") ending = h("p.hint.working", { role: "status" }, ["Working", spent].filter(Boolean).join(" · "));
    else if (status === "needs_approval") ending = h("p.hint", { role: "status" }, isLast ? "Waiting for you." : "Left unanswered.");
    else if (status !== "completed") {
      const failed = !STOPS.includes(status);
      const words = h(".grow", h("strong", failed ? "Failed before it finished" : "Stopped before it finished"), h("p", DETAILS[status] ?? detail));
      ending = h(`.row.ending.notice.${failed ? "problem" : ""}`, { role: "status" }, words, isLast && button(".small", "Continue", () => this.#goOn([])));
    }
    fill(this.#ending, ending);
  }

  #change(id) {
    const view = this.#views.get(id);
    this.#stale.add(view);
    return view.part;
  }

  #add(part, id) {
    let view;
    if (part.type === "source-url") return this.#sources.append(h("span.badge.clip", outward(part.url, part.title || part.url)));
    if (part.type === "text") {
      view = { element: h(".markdown"), update: () => fill(view.element, markdown(part.text)) };
    } else if (part.type === "reasoning") {
      const text = h("p");
      view = { element: h("details.thought", h("summary", "Thinking"), text), update: () => fill(text, part.text) };
    } else if (part.toolCallId) {
      view = callCard(part, (approval) => this.#goOn([{ type: part.type, state: "approval-responded", approval }]));
    } else return;
    this.#views.set(id, Object.assign(view, { part }));
    this.#stale.add(view);
    this.#step.push(view.element);
    (this.#views.get(part.callProviderMetadata?.sandboxAgent.parent)?.inside ?? this.#parts).append(view.element);
  }
}
