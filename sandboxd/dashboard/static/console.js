// The console's router. The URL's fragment chooses the view, so every view has a link and the back button works.
import { badge, empty, fill, h, problem } from "./dom.js";
import { api, grant } from "./parts.js";
import { sandboxView } from "./sandbox.js";
import { sandboxesView } from "./sandboxes.js";
import { snapshotView } from "./snapshot.js";
import { snapshotsView } from "./snapshots.js";

const VIEWS = { sandboxes: [sandboxesView, sandboxView], snapshots: [snapshotsView, snapshotView] };
const main = document.querySelector("main");
let viewController;

async function loadGrant() {
  Object.assign(grant, await api("whoami"));
  const label = badge(grant.read_only ? `${grant.name}, read only` : grant.name);
  label.title = `This token is for ${grant.sandboxes.join(", ")}`;
  fill(document.querySelector(".token"), label).hidden = grant.operator;
}

async function show() {
  viewController?.abort();
  const { signal } = (viewController = new AbortController());
  const [path, search] = location.hash.slice(2).split("?");
  const [section, id, tab] = (path || "sandboxes").replaceAll("%40", "@").split("/"); // mail and chat apps escape @
  main.ariaBusy = "true";
  document.querySelector("dialog")?.close(); // it belongs to the previous view
  const back = h("a", { href: "#/" }, "Back to the sandboxes");
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  let content = empty("There is no such page", back);
  try {
    if (!grant.id) await loadGrant();
    if (Object.hasOwn(VIEWS, section) && /^([\w@][\w.@-]*)?$/.test(id ?? "")) {
      const query = Object.fromEntries(new URLSearchParams(search));
      content = await VIEWS[section][id ? 1 : 0]({ id, tab, query, signal });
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
