// Uploads files that the user picks or drops into a sandbox's folder.
import { button, fill, h, openDialog, toast } from "./dom.js";
import { bytes, count } from "./format.js";
import { api, nullIf, prose } from "./parts.js";

/** As the `user` of a call on files: root's rights, with new files owned by the image's user. */
export const ROOT_RIGHTS = "+";

const LISTED = 10; // names in the dialog that asks before replacing

/**
 * Creates the controls that upload to `folder`, and calls `done` after each batch. An upload goes on when the view is left.
 * The result has `button()`, the `status` element, `dropZone(...children)`, and `accepts`, which turns drops on.
 */
export function uploader(sandbox, folder, signal, done) {
  const route = `sandboxes/${sandbox}/files`;
  const queryFor = (file) => ({ path: `${folder === "/" ? "" : folder}/${file.name}`, user: ROOT_RIGHTS });
  const [progress, failures] = [h("p.hint", { role: "status" }), h(".stack")];
  const status = h(".stack", { hidden: true }, progress, failures);

  function report(text) {
    fill(progress, text).hidden = !text;
    status.hidden = !text && !failures.hasChildNodes();
  }
  function fail(name, reason) {
    const message = [`${name} was not uploaded. `, prose(reason)];
    if (signal.aborted) toast(message, "bad");
    else failures.append(h("p.problem", { role: "alert" }, message));
  }

  async function send(files) {
    let sent = 0;
    for (const [n, file] of files.entries()) {
      report(`Uploading ${file.name} (${bytes(file.size)}), ${n + 1} of ${files.length}…`);
      try {
        await api(route, { method: "PUT", query: queryFor(file), body: file });
        sent++;
      } catch (error) {
        fail(file.name, error.code === "unreachable" ? "The connection broke, or the browser could not read the file." : error.message);
      }
    }
    if (!signal.aborted) await done().catch((error) => toast(error.message, "bad"));
    report("");
    if (sent) toast(`Uploaded ${count(sent, "file")} to ${folder}.`);
  }

  function askToReplace(existing, files) {
    const more = existing.length > LISTED && h("p", `And ${existing.length - LISTED} more.`);
    openDialog({
      title: `Replace ${count(existing.length, "file")} in ${folder}?`,
      body: [h("pre", existing.slice(0, LISTED).map((file) => file.name).join("\n")), more, h("p.hint", "If you cancel, nothing is uploaded.")],
      verb: "Replace",
      danger: true,
      submit: () => void send(files),
    });
  }

  /** Asks the sandbox which files exist, since the page lists only a part of the folder, and perhaps from a snapshot. */
  async function start(files, folders = []) {
    fill(failures);
    for (const name of folders) fail(name, "It is a folder, and only files can be uploaded here.");
    const [usable, existing] = [[], []];
    for (const file of files) {
      report(`Checking ${file.name}…`);
      try {
        const found = await nullIf("file_not_found", api(`${route}/stat`, { query: queryFor(file) }));
        if ([found?.type, found?.target_type].includes("directory")) throw new Error("A folder has that name.");
        if (found) existing.push(file);
        usable.push(file);
      } catch (error) {
        fail(file.name, error.message);
      }
    }
    report("");
    if (existing.length) askToReplace(existing, usable);
    else if (usable.length) await send(usable);
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  function onchange() {
    const files = [...picker.files];
    picker.value = ""; // so that the same file can be picked again
    start(files);
  }

  function dropZone(...children) {
    const zone = h(".stack.drop", { ondragover, ondragleave, ondrop }, children, picker);
    function ondragover(event) {
      if (!controls.accepts || !event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      zone.classList.add("over");
    }
    function ondragleave(event) {
      if (!zone.contains(event.relatedTarget)) zone.classList.remove("over");
    }
    function ondrop(event) {
      zone.classList.remove("over");
      if (!controls.accepts) return;
      event.preventDefault();
      const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
      const { files = [], folders = [] } = Object.groupBy(items, (item) => (item.webkitGetAsEntry()?.isDirectory ? "folders" : "files"));
      start(files.map((item) => item.getAsFile()), folders.map((item) => item.getAsFile().name));
    }
    return zone;
  }

  const pick = () => Object.assign(button("", "Upload", () => picker.click()), { title: "Pick files, or drop them on the list" });
  const controls = { accepts: false, button: pick, status, dropZone };
  return controls;
}
