// The controls around a thread: its header, the message box, and their dialogs.
import { Attachments, toPart } from "./attachments.js";
import { openDialog, button, field, fill, h, toast } from "./dom.js";
import { count } from "./format.js";
import { call } from "./http.js";
import { markdown } from "./markdown.js";
import { spending } from "./reply.js";
import { Thread } from "./thread.js";

async function showMemory(sandbox) {
  const { text } = await call("api/memory", { query: { sandbox } });
  const body = text?.trim() ? h(".markdown", markdown(text)) : h("p.muted", "Nothing yet. Ask the agent to remember something.");
  const close = h("form.row", { method: "dialog" }, h("h2.grow", "memories.md"), h("button.small", "Close"));
  const dialog = h("dialog.card", { "aria-label": "Memory", onclose: () => dialog.remove() }, h(".stack", close, body));
  document.body.appendChild(dialog).showModal();
}

async function offerUndo(thread, input) {
  const undo = (body) => call(`${thread.path}/undo`, { method: "POST", body });
  let warning;
  const plan = await undo({ dryRun: true }).catch((error) => {
    if (error.code !== "sandbox_used") throw error;
    warning = h("p.notice", "Someone else has used the sandbox since. Their changes are taken back too.");
    return undo({ dryRun: true, force: true });
  });
  const verbs = { added: "remove ", modified: "revert ", deleted: "restore" };
  const paths = plan.changes.map(({ change, path }) => `${verbs[change]} ${path}`);
  if (plan.changeCount > paths.length) paths.push(`and ${(plan.changeCount - paths.length).toLocaleString()} more`);
  openDialog({
    title: "Undo the last turn?",
    body: [
      warning,
      h("p", plan.changeCount ? `Its messages are removed, and ${count(plan.changeCount, "path")} taken back:` : "Its messages are removed. No file has changed."),
      paths.length > 0 && h("pre", { tabindex: 0 }, paths.join("\n")),
      h("p.hint", "Processes are ended. Effects outside the sandbox, such as commits pushed, remain."),
    ],
    verb: "Undo",
    danger: true,
    async submit() {
      const undone = await undo({ force: Boolean(warning) });
      input.value ||= undone.prompt;
      toast(`Undone. The files as they were are in snapshot ${undone.replacedSnapshot}.`);
      await thread.load();
    },
  });
}

function offerDelete(thread) {
  openDialog({
    title: "Delete this conversation?",
    body: h("p", "Its messages go for good. The files that the agent made stay."),
    verb: "Delete",
    danger: true,
    async submit() {
      await call(thread.path, { method: "DELETE" });
      location.hash = `#/${thread.sandbox}`;
    },
  });
}

function offerRename(thread, changed) {
  openDialog({
    title: "Rename this conversation",
    body: field("Title", { name: "title", value: thread.summary.title, required: true, maxlength: 200 }),
    verb: "Rename",
    async submit({ title }) {
      await call(thread.path, { method: "PATCH", body: { title } });
      thread.summary.title = title;
      changed();
    },
  });
}

export function conversationView(sandbox, id, signal, changed) {
  const input = h("textarea", { rows: 1, "aria-label": "Message", onkeydown });
  const [spent, errorLine] = [h("span.hint.clip.spent"), h("p.problem", { role: "alert" })];
  const send = h("button.primary", "Send");
  const stop = button("", "Stop", () => call(`${thread.path}/stop`, { method: "POST" }));
  const undo = button(".quiet.small", "Undo", () => offerUndo(thread, input));
  const remove = button(".quiet.small", "Delete", () => offerDelete(thread));
  const rename = button(".quiet.small", "Rename", () => offerRename(thread, changed));
  const attachments = new Attachments(signal);
  const form = h("form.composer", { onsubmit }, errorLine, attachments.element, h(".card", attachments.control, input, send, stop));

  function update(problem) {
    [stop.hidden, attachments.control.hidden] = [!thread.busy, thread.busy];
    fill(send, thread.busy ? "Steer" : "Send");
    input.placeholder = thread.busy ? "Add or correct" : "Give the agent a task";
    undo.hidden = thread.busy || !thread.summary?.turns;
    remove.hidden = rename.hidden = thread.busy || !thread.summary;
    fill(spent, spending(thread.summary?.usage));
    fill(errorLine, problem);
    changed();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const [text, files] = [input.value, thread.busy ? [] : attachments.items];
    if (!text.trim() && !files.length) return;
    input.value = "";
    if (files.length) attachments.items = [];
    try {
      if (await deliver(text, await Promise.all(files.map(toPart)))) return;
    } catch (error) {
      toast(error.message, "bad");
    }
    input.value = [text, input.value].filter(Boolean).join("\n");
    attachments.items = [...files, ...attachments.items];
  }

  /** Resolves to whether the server has stored the message. If the turn has just ended, the message starts the next. */
  async function deliver(text, files) {
    if (!thread.busy) return thread.send(text, files);
    if (files.length) throw new Error("Files cannot be sent during a turn.");
    try {
      await thread.steer(text);
      return true;
    } catch (error) {
      if (error.code === "no_turn" && !thread.busy) return thread.send(text, []);
      throw error;
    }
  }

  const thread = new Thread(sandbox, id, signal, update);
  const menu = button(".quiet.small.menu", "Menu", () => {
    document.body.classList.add("choosing");
    document.querySelector("#back").focus();
  });
  const memory = button(".quiet.small", "Memory", () => showMemory(sandbox));
  update();
  return { thread, input, elements: [h("header.row", menu, h("h1.clip.grow", sandbox), spent, memory, undo, rename, remove), thread.element, form] };
}
