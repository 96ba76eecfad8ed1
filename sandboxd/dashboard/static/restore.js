// The button that puts a file or folder back as it was in a snapshot, with a preview before and an undo after.
import { fileDiff, pathList } from "./diff.js";
import { badge, fill, h, openDialog, problem, toast } from "./dom.js";
import { action, api, snapshotLink } from "./parts.js";

async function preview({ changes }) {
  const [first, ...others] = changes.items;
  if (!first) return h("p", "Nothing would change: it already is as in that snapshot.");
  return [h("p", "This would change:"), h(".card.preview", pathList(changes), !others.length && first.type === "file" && (await fileDiff(changes, first).catch(problem)))];
}

/** Creates the button. With `exact`, what the snapshot lacks is deleted, which is how an added path is taken back. */
export function restoreButton(sandbox, snapshot, path, { exact = false, verb = "Put back" } = {}) {
  const restore = (body) => api(`sandboxes/${sandbox}/restore`, { method: "POST", body: { path, ...body } });
  const offer = () => fill(element, action(".small", verb, path, ask));
  const element = h("span.row.restore");

  async function ask() {
    const planned = await restore({ snapshot, exact, dry_run: true });
    const shown = h(".stack", await preview(planned));
    async function onchange({ target }) {
      const { checked } = target;
      const content = await restore({ snapshot, exact: checked, dry_run: true }).then(preview, problem);
      if (checked === target.checked) fill(shown, content);
    }
    const option = h("label", h("input", { type: "checkbox", name: "exact", onchange }), "Also delete the files that the snapshot does not have");
    openDialog({
      title: `${verb} ${path}?`,
      body: [
        h("p.muted", "It becomes as in snapshot ", snapshotLink(snapshot), ". This wakes the sandbox, and you can undo it."),
        shown,
        !exact && planned.entry.type === "directory" && option,
      ],
      verb,
      submit: async (form) => done(await restore({ snapshot, exact: exact || "exact" in form })),
    });
  }

  function done({ changes, replaced_snapshot: before }) {
    if (!changes.items.length) return toast("Nothing changed.");
    async function undo() {
      await restore({ snapshot: before, exact: true });
      toast(`Undid the restore of ${path}.`);
      offer().querySelector("button").focus();
    }
    fill(element, badge("done", "good"), action(".small", "Undo", `the restore of ${path}`, undo));
    setTimeout(() => element.querySelector("button").focus()); // once the dialog has closed
  }

  return offer();
}
