// Shows one changed path: its line in a list, and its line diff or its images.
import { badge, button, fill, h, problem } from "./dom.js";
import { bytes, count } from "./format.js";
import { api, link } from "./parts.js";
import { isPicture, picture } from "./picture.js";

const TONES = { added: "good", modified: "warn", deleted: "bad", damaged: "bad" };
const LINE_TONES = { "+": "good", "-": "bad", "@": "hunk" };
const INITIAL_LINES = 400;

/** A `since` that is earlier than every snapshot. It compares with the files that the sandbox began with. */
export const BEGINNING = new Date(0).toISOString();

/** Returns the query that names the older of two `sides`, which are the ids `snapshot` and `against`. */
export const olderSide = ({ against }) => (against ? { against } : { since: BEGINNING });

export const changeBadge = (change) => badge(change, TONES[change]);

export const pathText = (item, below = "") => item.path.slice(below.length) + (item.type === "directory" && item.path !== "/" ? "/" : "");

export function foldedHint({ folded, files, size_change: growth }) {
  return folded && h("span.hint", `${files == null ? "generated" : count(files, "file")}, ${growth < 0 ? "−" : "+"}${bytes(Math.abs(growth))}`);
}

export const totals = (summary) =>
  ["added", "modified", "deleted"].map((change) => summary[change] > 0 && badge(`${summary[change].toLocaleString()} ${change}`, TONES[change]));

/** Lists a summary's items, without their content. */
export const pathList = ({ items, more }) =>
  h(
    "ul.paths",
    items.map((item) => h("li", changeBadge(item.change), h("code", pathText(item)), foldedHint(item))),
    more > 0 && h("li.hint", `and ${more.toLocaleString()} more`),
  );

/** Creates a disclosure whose content is loaded when it first opens. */
export function lazyDetails(summary, load, open = false) {
  const element = h("details", { open, ontoggle }, h("summary", summary));
  async function ontoggle() {
    if (element.children.length > 1) return;
    const body = element.appendChild(h("div", { "aria-busy": "true" }));
    fill(body, await load().catch(problem)).ariaBusy = null;
  }
  return element;
}

function coloured(patch) {
  const lines = patch.split("\n").slice(2, -1);
  const draw = (subset) => subset.map((line) => h(`span.${LINE_TONES[line[0]] ?? ""}`, line));
  const rest = button(".quiet.small", `Show all ${lines.length.toLocaleString()} lines`, () => fill(element, draw(lines)));
  const element = h("pre.patch", draw(lines.slice(0, INITIAL_LINES)), lines.length > INITIAL_LINES && rest);
  return element;
}

async function pictures({ snapshot, against }, { path, change }) {
  const figure = async (caption, id) =>
    h("figure", h("figcaption.hint", caption), await picture(`/v1/snapshots/${id}/files?${new URLSearchParams({ path })}`, `${path}, ${caption.toLowerCase()}`));
  return h(".pictures.padded", await Promise.all([change !== "added" && against && figure("Before", against), change !== "deleted" && figure("After", snapshot)]));
}

/** Resolves to a changed file's line diff, or to its image before and after. */
export async function fileDiff(sides, item) {
  const { path, type, change } = item;
  if (type === "file" && isPicture(path)) return pictures(sides, item);
  const { items } = await api(`snapshots/${sides.snapshot}/diff`, { query: { ...olderSide(sides), path, patch: true, limit: 1 } });
  const patch = items[0]?.patch;
  if (patch) return coloured(patch);
  const reason = type !== "file" ? `A ${type}.` : patch === "" ? "No line differs." : "Not text, or over 1 MiB.";
  return h("p.hint.padded", reason, " ", change !== "deleted" && link(`snapshots/${sides.snapshot}/files`, { path }, "Open it"));
}
