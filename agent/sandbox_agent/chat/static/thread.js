// Shows one conversation. The server owns the run, so after any doubt we reload the conversation and follow its stream.
import { empty, fill, h } from "./dom.js";
import { keepScrolledToEnd } from "./format.js";
import { call, lines, pause, request } from "./http.js";
import { Reply } from "./reply.js";

export class Thread {
  busy = false;
  /** The conversation's item in the list of conversations, or null before its first message. */
  summary = null;
  #messages = h(".stack");
  #replies = [];
  #drawing = 0;
  element = h(".thread", { role: "log", "aria-live": "off", "aria-label": "Messages", tabindex: 0 }, this.#messages);

  /** `changed` is called when `busy` or `summary` changes, with an error message if there is one. */
  constructor(sandbox, id, signal, changed) {
    Object.assign(this, { sandbox, id, signal, changed, path: `/api/chat/${id}` });
    this.#show([]);
  }

  async load() {
    if (this.busy) return;
    this.#setBusy(true);
    await this.#catchUp();
  }

  /** Sends a message. Resolves to whether the server has stored it. */
  async send(text) {
    if (!this.#replies.length) fill(this.#messages);
    this.#messages.append(h(".user", text));
    const [turns, reply] = [this.summary?.turns ?? 0, this.#reply()];
    this.element.scrollTop = this.element.scrollHeight;
    await this.#post({ role: "user", parts: [{ type: "text", text }] }, reply);
    return this.signal.aborted || this.summary?.turns > turns;
  }

  async #post(message, reply) {
    this.#setBusy(true);
    reply.setStatus("running");
    this.#draw();
    let errorText;
    try {
      const body = { id: this.id, sandbox: this.sandbox, message };
      const response = await request("/api/chat", { method: "POST", body, signal: this.signal });
      history.replaceState(null, "", `#/${this.sandbox}/${this.id}`); // so that a reload finds it
      if (await this.#follow(response, reply)) return await this.#becomeIdle();
    } catch (error) {
      errorText = error.code !== "unreachable" && error.message;
    }
    await this.#catchUp(errorText);
  }

  /** Reloads and follows the run to its end, retrying through outages. After an error it only reloads, to avoid a loop. */
  async #catchUp(errorText) {
    while (!this.signal.aborted) {
      try {
        const messages = await this.#read();
        const open = !errorText && messages.at(-1)?.role === "user";
        const response = open && (await request(`${this.path}/stream`, { signal: this.signal }));
        if (response.status === 204) await this.#read(); // the run ended in between, or runs in another process
        this.changed(errorText);
        if (response.status !== 200 || (await this.#follow(response, this.#reply()))) return await this.#becomeIdle(errorText);
      } catch (error) {
        if (error.code !== "unreachable") {
          if (errorText) break;
          errorText = error.message;
          continue;
        }
      }
      this.changed("The connection is lost. Trying again…");
      await pause(1000);
    }
    this.#setBusy(false, errorText);
  }

  async #read() {
    const absent = (error) => (error.code === "conversation_not_found" ? { messages: [] } : Promise.reject(error));
    const { messages, ...summary } = await call(this.path).catch(absent);
    this.summary = summary.id ? summary : null;
    this.#show(messages);
    return messages;
  }

  /** Feeds a stream's chunks to `reply`. Resolves to false if the stream broke off. */
  async #follow(response, reply) {
    let failure;
    try {
      for await (const line of lines(response)) {
        if (line === "data: [DONE]") break;
        const chunk = line.startsWith("data: ") ? JSON.parse(line.slice(6)) : {};
        if (chunk.type === "error" || chunk.type === "abort") failure = chunk.errorText ?? "Stopped before it began.";
        else if (chunk.type) reply.take(chunk);
        this.#draw();
      }
    } catch (error) {
      if (!(error instanceof TypeError || error.name === "AbortError")) throw error;
    }
    if (failure) throw new Error(failure);
    return reply.metadata.status !== "running";
  }

  async #becomeIdle(errorText) {
    const { items } = await call("/api/chat", { query: { sandbox: this.sandbox } });
    this.summary = items.find((item) => item.id === this.id) ?? this.summary;
    this.#setBusy(false, errorText);
  }

  #setBusy(busy, errorText) {
    this.busy = busy;
    keepScrolledToEnd(this.element, () => this.#drawNow());
    this.changed(errorText);
  }

  #reply(message) {
    const reply = new Reply((parts) => {
      if (this.busy) return;
      reply.answered(parts);
      this.element.focus({ preventScroll: true }); // the focused button is about to be removed
      this.#post({ role: "assistant", parts }, reply);
    }, message);
    this.#replies.push(reply);
    this.#messages.append(reply.element);
    return reply;
  }

  #show(messages) {
    this.#replies = [];
    const hint = h("p", "The agent works there through bash. Its files, and what it remembers, will still be there tomorrow.");
    fill(this.#messages, !messages.length && empty(`What shall we do in ${this.sandbox}?`, hint));
    for (const message of messages) {
      if (message.role === "user") this.#messages.append(h(".user", message.parts[0].text));
      else this.#reply(message);
    }
    this.#drawNow();
    this.element.scrollTop = this.element.scrollHeight;
  }

  #draw() {
    this.#drawing ||= requestAnimationFrame(() => keepScrolledToEnd(this.element, () => this.#drawNow()));
  }

  #drawNow() {
    this.#drawing = 0;
    for (const reply of this.#replies) reply.draw(reply === this.#replies.at(-1), this.busy);
  }
}
