// The console's router. The URL's fragment chooses the view, so every view has a link and the back button works.
import { badge, empty, fill, h, problem } from "./dom.js";
import { api, grant, lazy, link } from "./parts.js";
import { sandboxesView } from "./sandboxes.js";

const hasTemplates = () => grant.operator || grant.templates.length > 0;

// Each section has a view of its list, and may have a view of one item. `allowed` hides it from tokens that cannot use it.
const SECTIONS = {
  sandboxes: { title: "Sandboxes", list: sandboxesView, item: lazy("sandbox", "sandboxView") },
  snapshots: { title: "Snapshots", list: lazy("snapshots", "snapshotsView"), item: lazy("snapshot", "snapshotView") },
  templates: { title: "Templates", list: lazy("templates", "templatesView"), item: lazy("templates", "templateView"), allowed: hasTemplates },
  events: { title: "Events", list: lazy("events", "eventsView") },
  tokens: { title: "Tokens", list: lazy("tokens", "tokensView"), allowed: () => grant.operator },
};
const usableSections = () => Object.keys(SECTIONS).filter((section) => SECTIONS[section].allowed?.() ?? true);
const main = document.querySelector("main");
let viewController;

async function loadGrant() {
  Object.assign(grant, await api("whoami"));
  const label = badge(grant.read_only ? `${grant.name}, read only` : grant.name);
  label.title = `This token is for ${grant.sandboxes.join(", ")}`;
  fill(document.querySelector(".token"), label).hidden = grant.operator;
  fill(document.querySelector(".top nav"), usableSections().map((section) => link(section, {}, SECTIONS[section].title)));
}

async function show() {
  viewController?.abort();
  const { signal } = (viewController = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const [section, id, tab] = (path || "sandboxes").replaceAll("%40", "@").split("/"); // mail and chat apps escape @
  main.ariaBusy = "true";
  document.querySelector("dialog")?.close(); // it belongs to the previous view
  const back = h("a", { href: "#/" }, "Back to the sandboxes");
  let content = empty("There is no such page", back);
  try {
    if (!grant.id) await loadGrant();
    if (signal.aborted) return;
    for (const item of document.querySelectorAll(".top nav a")) item.ariaCurrent = item.hash === `#/${section}` ? "page" : null;
    if (Object.hasOwn(SECTIONS, section) && !usableSections().includes(section)) content = empty(`Your token has no access to ${section}`, back);
    const view = usableSections().includes(section) && SECTIONS[section][id ? "item" : "list"];
    if (view && /^([\w@][\w.@-]*)?$/.test(id ?? "")) {
      const query = Object.fromEntries(new URLSearchParams(search));
      content = await view({ id, tab, query, signal });
    }
  } catch (error) {
    content = empty("This cannot be shown", problem(error), back);
  }
  if (signal.aborted) return;
  fill(main, content).ariaBusy = null;
  document.title = `${main.querySelector("h1")?.textContent ?? "Console"} · sandboxd`;
  (main.querySelector(".tabs [aria-current]") ?? main).focus({ preventScroll: true, focusVisible: false });
  scrollTo(0, 0);
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const box = main.querySelector("[type=search], textarea");
  if (event.key !== "/" || !box || event.target.closest("input, textarea, dialog")) return;
  event.preventDefault();
  box.focus();
});
show();
