// Shows one conversation. The server owns the run, so after any doubt we reload the conversation and follow its stream.
import { badge, empty, fill, h } from "./dom.js";
import { call, lines, pause, request } from "./http.js";
import { Reply } from "./reply.js";

const userMessage = (text, names) => h(".user", text, names.length > 0 && h(".row", names.map((name) => badge(name))));

export class Thread {
  busy = false;
  /** The conversation's item in the list of conversations, or null before its first message. */
  summary = null;
  #messages = h(".stack");
  #queued = h(".stack.queued"); // messages that the model has not got yet
  #replies = [];
  #drawing = 0;
  #follows = true;
  #accepted; // resolves once the server knows of the latest message
  element = h(".thread", { role: "log", "aria-live": "off", "aria-label": "Messages", tabindex: 0 }, this.#messages, this.#queued);

  /** `changed` is called when `busy` or `summary` changes, with an error message if there is one. */
  constructor(sandbox, id, signal, changed) {
    Object.assign(this, { sandbox, id, signal, changed, path: `api/chat/${id}` });
    this.#followTheEnd();
    this.#show([]);
  }

  async load() {
    if (this.busy) return;
    this.#setBusy(true);
    await this.#catchUp();
  }

  /** Sends a message. Resolves to whether the server has stored it. */
  async send(text, files) {
    if (!this.#replies.length) fill(this.#messages);
    this.#messages.append(...this.#queued.children); // they go to the model with this message
    this.#messages.append(userMessage(text, files.map((file) => file.filename)));
    const [turns, reply] = [this.summary?.turns ?? 0, this.#reply()];
    this.#follows = true;
    await this.#post({ role: "user", parts: [{ type: "text", text }, ...files] }, reply);
    return this.signal.aborted || this.summary?.turns > turns;
  }

  /** Sends a message to the turn in progress. Rejects with the code `no_turn` if that has just ended. */
  async steer(text) {
    const bubble = this.#queued.appendChild(h(".user", text));
    this.#follows = true;
    try {
      await this.#accepted;
      await call(`${this.path}/steer`, { method: "POST", body: { text } });
    } catch (error) {
      bubble.remove();
      throw error;
    }
  }

  /** Keeps the end in view as the thread grows, until the user scrolls up or opens something. */
  #followTheEnd() {
    const box = this.element;
    let top = 0;
    box.addEventListener("scroll", () => {
      const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 30;
      if (isAtEnd || box.scrollTop < top) this.#follows = isAtEnd;
      top = box.scrollTop;
    });
    box.addEventListener("click", ({ target }) => target.closest("summary") && !this.busy && (this.#follows = false));
    const observer = new ResizeObserver(() => {
      if (this.#follows) box.scrollTop = box.scrollHeight;
      top = box.scrollTop;
    });
    for (const element of [box, this.#messages, this.#queued]) observer.observe(element);
  }

  async #post(message, reply) {
    this.#setBusy(true);
    reply.setStatus("running");
    this.#draw();
    let errorText;
    try {
      const body = { id: this.id, sandbox: this.sandbox, message };
      const sending = request("api/chat", { method: "POST", body, signal: this.signal });
      this.#accepted = sending.catch(() => {});
      const response = await sending;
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
    const { messages, queued = [], ...summary } = await call(this.path).catch(absent);
    this.summary = summary.id ? summary : null;
    this.#show(messages);
    fill(this.#queued, queued.map((text) => h(".user", text)));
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
        if (chunk.type === "data-steer") [...this.#queued.children].find((bubble) => bubble.textContent === chunk.data.text)?.remove();
        this.#draw();
      }
    } catch (error) {
      if (!(error instanceof TypeError || error.name === "AbortError")) throw error;
    }
    if (failure && reply.metadata.status === "running") throw new Error(failure); // otherwise the ending shows it
    return reply.metadata.status !== "running";
  }

  async #becomeIdle(errorText) {
    const { items } = await call("api/chat", { query: { sandbox: this.sandbox } });
    this.summary = items.find((item) => item.id === this.id) ?? this.summary;
    this.#setBusy(false, errorText);
  }

  #setBusy(busy, errorText) {
    this.busy = busy;
    this.#drawNow();
    this.changed(errorText);
  }

  #reply(message) {
    const reply = new Reply(`${this.path}/turns/${this.#replies.length}`, (parts) => {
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
      const [first, ...files] = message.parts;
      if (message.role === "user") this.#messages.append(userMessage(first.text, files.map((file) => file.data.name)));
      else this.#reply(message);
    }
    this.#drawNow();
    this.#follows = true;
  }

  #draw() {
    this.#drawing ||= requestAnimationFrame(() => this.#drawNow());
  }

  #drawNow() {
    this.#drawing = 0;
    for (const reply of this.#replies) reply.draw(reply === this.#replies.at(-1), this.busy);
  }
}
