// The page: the sandbox chooser, the list of conversations, and routing by the URL's fragment, #/SANDBOX/CONVERSATION.
import { conversationView } from "./conversation.js";
import { badge, empty, fill, h, problem, toast } from "./dom.js";
import { ago } from "./format.js";
import { call, poll, signIn } from "./http.js";
import { closePreview } from "./preview.js";

const NAME = /^[\w@][\w.@-]{0,127}$/;
const MARKS = { running: ["running", "good"], needs_approval: ["waiting", "warn"], completed: null, empty: null };
const [main, list, chooser, back, how, search] = ["main", "#conversations", "#sandbox", "#back", "#how", "#search"].map((selector) => document.querySelector(selector));
let controller;
let ownSandbox; // in someone else's app, the only sandbox that the visitor may use

const newId = () => [...crypto.getRandomValues(new Uint8Array(8))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

function entry(item, current, withSandbox) {
  const mark = item.status in MARKS ? MARKS[item.status] : ["unfinished", "warn"];
  return h(
    "a",
    { href: `#/${item.sandbox}/${item.id}`, "aria-current": item.id === current && "page" },
    h(".clip", item.title || "Empty"),
    h(".hint", withSandbox && `${item.sandbox} · `, ago(item.updatedAt), " ", mark && badge(...mark)),
  );
}

async function show() {
  controller?.abort();
  const { signal } = (controller = new AbortController());
  const [named, id] = location.hash.slice(2).split("/").map((part) => (NAME.test(part) ? part : undefined));
  const sandbox = ownSandbox ?? named;
  closePreview();
  chooser.value = sandbox ?? "";
  document.body.classList.toggle("choosing", !sandbox);
  [back.hidden, how.hidden] = [!sandbox, Boolean(sandbox)];
  document.title = `${sandbox ?? "Chat"} · sandboxd`;
  let view;

  async function refresh() {
    const [fresh, words] = [h("nav"), search.value];
    try {
      const { items } = await call("api/chat", { query: { sandbox, search: words } });
      if (words !== search.value) return; // a newer request is on its way
      const thread = view?.thread;
      const begin = sandbox && h("a.new", { href: `#/${sandbox}` }, "New conversation");
      fill(fresh, begin, items.map((item) => entry(item, thread?.id, !sandbox)), words && !items.length && h("p.hint", "No conversation matches."));
      return items.find((item) => item.id === thread?.id);
    } catch (error) {
      fill(fresh, problem(error));
    } finally {
      if (!signal.aborted && words === search.value && fresh.innerHTML !== list.innerHTML) fill(list, [...fresh.children]);
    }
  }

  search.addEventListener("input", refresh, { signal });
  if (sandbox) {
    view = conversationView(sandbox, id ?? newId(), signal, refresh);
    fill(main, view.elements);
    view.input.focus();
    if (id) view.thread.load();
  } else {
    fill(main, empty("Choose a sandbox", h("p", how.textContent)));
    chooser.focus();
    refresh();
  }
  poll(signal, 2000, async () => {
    const seen = view?.thread.summary;
    const now = await refresh();
    const moved = now && (now.updatedAt !== seen?.updatedAt || now.status !== seen.status); // for example, in another tab
    if (moved && view.thread.summary === seen) view.thread.load();
  });
}

function open(hash) {
  if (location.hash === hash) show();
  else location.hash = hash;
}

async function suggest() {
  const { items } = await call("api/sandboxes", { query: { search: chooser.value.trim() } }).catch(() => ({ items: [] }));
  fill(document.querySelector("#names"), items.map(({ name, state }) => h("option", { value: name }, state)));
}

chooser.addEventListener("focus", suggest);
chooser.addEventListener("input", suggest);
chooser.form.addEventListener("submit", (event) => {
  event.preventDefault();
  if (NAME.test(chooser.value.trim())) open(`#/${chooser.value.trim()}`);
  else toast("A name is 1 to 128 of A-Z a-z 0-9 . _ - @, and does not start with a dot or a dash.", "bad");
});
for (const element of [list, back]) element.addEventListener("click", () => back.hidden || document.body.classList.remove("choosing"));
addEventListener("hashchange", show);
ownSandbox = (await call("api/visitor")).sandbox;
if (ownSandbox) {
  signIn.path = null;
  chooser.form.remove();
  document.querySelector("#sign-out").remove();
}
show();
