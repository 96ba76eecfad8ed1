// The button that puts a file or folder back as it was in a snapshot, with a preview before and an undo after.
import { fileDiff, pathList, totals } from "./diff.js";
import { badge, fill, h, openDialog, problem, toast } from "./dom.js";
import { action, api, snapshotLink } from "./parts.js";

async function preview({ changes }) {
  const [first, ...others] = changes.items;
  if (!first) return h("p", "Nothing would change: it already is as in that snapshot.");
  return [h(".row", "This would change:", totals(changes)), h(".card.preview", pathList(changes), !others.length && first.type === "file" && (await fileDiff(changes, first).catch(problem)))];
}

/** Opens the dialog for a restore of `path` from `snapshot`, which calls `done` with the result. */
async function confirm(sandbox, { snapshot, path, exact }, verb, title, done) {
  const restore = (options) => api(`sandboxes/${sandbox}/restore`, { method: "POST", body: { snapshot, path, exact, ...options } });
  const planned = await restore({ dry_run: true });
  const shown = h(".stack", await preview(planned));
  async function onchange({ target }) {
    const { checked } = target;
    const content = await restore({ exact: checked, dry_run: true }).then(preview, problem);
    if (checked === target.checked) fill(shown, content);
  }
  const option = h("label", h("input", { type: "checkbox", name: "exact", onchange }), "Also delete the files that the snapshot does not have");
  openDialog({
    title,
    body: [
      h("p.muted", "This restores the version in snapshot ", snapshotLink(snapshot), ". The present files are saved first. A sandbox that is asleep is woken."),
      shown,
      !exact && planned.entry.type === "directory" && option,
    ],
    verb,
    submit: async (form) => done(await restore({ exact: exact || "exact" in form })),
  });
}

/** Creates the button. With `exact`, what the snapshot lacks is deleted, which is how an added path is taken back. */
export function restoreButton(sandbox, snapshot, path, { exact = false, verb = "Put back" } = {}) {
  const element = h("span.row.restore");
  const offer = () => fill(element, action(".small", verb, path, () => confirm(sandbox, { snapshot, path, exact }, verb, `${verb} ${path}?`, restored)));
  const focus = () => setTimeout(() => element.querySelector("button").focus()); // once the dialog has closed

  function restored({ changes, entry, replaced_snapshot: before }) {
    if (!changes.items.length) return toast("Nothing changed.");
    const undo = () => confirm(sandbox, { snapshot: before, path: entry.path, exact: true }, "Undo", `Undo the restore of ${path}?`, undone);
    fill(element, badge(exact ? "now removed" : "now restored", "good"), action(".small", "Undo", `the restore of ${path}`, undo));
    focus();
  }

  function undone({ replaced_snapshot: before }) {
    toast(["Undid the restore. What it replaced is in ", snapshotLink(before), "."]);
    offer();
    focus();
  }

  return offer();
}
