// Lists the files that a turn changed. The list loads when it comes into view, and a diff when it is opened.
import { codeBlock } from "./code.js";
import { badge, fill, h, problem } from "./dom.js";
import { count } from "./format.js";
import { call } from "./http.js";

const TONES = { added: "good", modified: "warn", deleted: "bad" };

function changedFile(turnPath, { path, change }) {
  const body = h("div");
  async function ontoggle() {
    if (body.hasChildNodes()) return;
    try {
      const { patch } = await call(`${turnPath}/diff`, { query: { path } });
      fill(body, patch ? codeBlock(patch.trimEnd(), "diff") : h("p.hint", "There is no diff: the file is empty, not UTF-8 text, or over 1 MiB."));
    } catch (error) {
      fill(body, problem(error));
    }
  }
  return h("details", { ontoggle }, h("summary", h("code.grow", path), badge(change, TONES[change])), body);
}

export function changedFiles(turnPath) {
  const element = h(".changes");
  const observer = new IntersectionObserver(async (entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    try {
      const { items, more } = await call(`${turnPath}/changes`);
      const title = h("summary", `${more ? "At least " : ""}${count(items.length, "file")} changed`);
      if (items.length || more) fill(element, h("details.card", title, items.map((item) => changedFile(turnPath, item))));
    } catch (error) {
      fill(element, h("p.hint", `This turn's changes cannot be shown. ${error.message}`));
    }
  });
  observer.observe(element);
  return element;
}
