// Helpers and components that several views share.
import { badge, button, fill, h } from "./dom.js";
import { ago } from "./format.js";
import { call, poll } from "./http.js";

export const api = (path, options) => call(`/v1/${path}`, options);

/** What the signed-in token grants. It is loaded before any view is rendered. */
export const grant = {};

/** Returns the controls, unless the token is read-only. */
export const ifWriting = (...controls) => !grant.read_only && controls;

export function address(path, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path}${search && `?${search}`}`;
}

export function go(path, query) {
  if (location.hash === address(path, query)) dispatchEvent(new Event("hashchange"));
  else location.hash = address(path, query);
}

export const link = (path, query, ...children) => h("a", { href: address(path, query) }, children);
export const snapshotLink = (id) => link(`snapshots/${id}`, {}, h("code", id.slice(0, 8)));
export const stateBadge = ({ state, paused }) =>
  paused ? badge("paused") : badge(state, { running: "good", stopped: "muted" }[state] ?? "warn");

export const example = (command) => h("pre.example", command);

/** Renders a message from the server, with the parts in backticks as code. */
export const prose = (text) => (text ?? "").split("`").map((part, n) => (n % 2 ? h("code", part) : part));

export const heading = (title, aside, ...actions) =>
  h(".row", h(".row.title", h("h1", title), aside), h(".row", actions));

export const facts = (pairs) =>
  h("dl.facts.card", Object.entries(pairs).map(([term, value]) => h("div", h("dt", term), h("dd", value))));

export function tabs(base, names, current) {
  const tab = (name) =>
    h("a", { href: address(`${base}/${name}`), "aria-current": name === current && "page" }, name[0].toUpperCase() + name.slice(1));
  return h("nav.tabs", { "aria-label": "Views" }, names.map(tab));
}

/** Creates a table. Each column is a title, followed by any classes: "Size.figure". */
export function table(columns, rows) {
  const specs = columns.map((column) => column.split("."));
  const cell = (tag, n, content) => h([tag, ...specs[n].slice(1)].join("."), content);
  const head = h("thead", h("tr", specs.map(([title], n) => cell("th", n, title))));
  const body = h("tbody", rows.map((row) => h("tr", row.map((content, n) => cell("td", n, content)))));
  return h(".card.scrolls", h("table", head, body));
}

/** Updates `old` to match `fresh`, replacing only what differs, so that focus and selection survive a refresh. */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.ariaBusy && old.ariaLabel === fresh.ariaLabel) return; // keep a button that is still busy
  const alike = old.cloneNode().isEqualNode(fresh.cloneNode()) && old.childNodes.length === fresh.childNodes.length;
  if (!alike) return old.replaceWith(fresh);
  [...fresh.childNodes].forEach((child, n) => patch(old.childNodes[n], child));
}

/**
 * Creates an element that shows the result of `render`, and renders again every `ms` and on its `refresh()`.
 * Unchanged nodes keep their old listeners, so what a listener acts on must be named in an attribute of its node or an ancestor.
 */
export async function live(signal, ms, render) {
  const failure = h("p.problem", { role: "alert", hidden: true });
  const element = h(".stack", failure, h(".stack", await render()));
  let latest;
  element.refresh = async () => {
    const thisRefresh = (latest = {});
    try {
      const content = h(".stack", await render());
      if (thisRefresh === latest) patch(element.lastChild, content);
      failure.hidden = true;
    } catch (error) {
      fill(failure, error.message).hidden = false;
    }
  };
  if (ms) poll(signal, ms, element.refresh);
  return element;
}

/** Creates a paginated list. `load` gets a cursor, and `render` the items. Call its `restart()` when a filter changes. */
export async function paged(signal, ms, load, render) {
  let cursors = [null];
  let next = null;
  const turn = async (to) => {
    cursors = to;
    await element.refresh();
  };
  const step = (label, possible, to) =>
    h("button.small", { disabled: !possible, onclick: () => turn(to()).then(() => afterTurn(label)) }, label);
  function afterTurn(label) {
    const usable = [...element.querySelectorAll(".pager button:enabled")];
    (usable.find((control) => control.textContent === label) ?? usable[0])?.focus({ preventScroll: true });
    if (element.getBoundingClientRect().top < 0) element.scrollIntoView();
  }
  const element = await live(signal, ms, async () => {
    let trail = cursors;
    let page = await load(trail.at(-1));
    while (!page.items.length && !page.next_cursor && trail.length > 1 && trail === cursors) {
      trail = cursors = trail.slice(0, -1); // the last page has lost its last item
      page = await load(trail.at(-1));
    }
    if (trail === cursors) next = page.next_cursor;
    const pager = h(
      ".row.pager",
      h("span.hint", `Page ${trail.length}`),
      step("Previous", trail.length > 1, () => cursors.slice(0, Math.max(1, cursors.length - 1))),
      step("Next", page.next_cursor, () => (next && next !== cursors.at(-1) ? [...cursors, next] : cursors)),
    );
    return [await render(page.items), (page.next_cursor || trail.length > 1) && pager];
  });
  element.restart = () => turn([null]);
  return element;
}

export const download = (label, path, query, name) =>
  h("a.button", { href: `/v1/${path}?${new URLSearchParams(query)}`, download: name }, label);

/** Creates a button that read-only tokens do not see. Its ARIA label names its subject, for screen readers and for `live`. */
export function action(spec, verb, subject, work) {
  const element = button(spec, verb, work);
  element.ariaLabel = `${verb} ${subject}`;
  return ifWriting(element);
}

/** Tells whether `text` can be the name of a sandbox, a template or a token. */
export const isName = (text) => /^[\w@][\w.@-]{0,127}$/.test(text);

/** Returns a name that was typed, trimmed, or throws. Check a name before it becomes part of a URL's path. */
export function checkName(name) {
  if (isName((name = name.trim()))) return name;
  throw new Error("A name is 1 to 128 of A-Z a-z 0-9 . _ - @, and does not start with a dot or a dash.");
}

/** Creates a drop-down list from an object of values and their texts. */
export const select = (attributes, options, chosen) =>
  h("select", attributes, Object.entries(options).map(([value, text]) => Object.assign(h("option", { selected: value === chosen }, text), { value })));

/** Resolves to null if `pending` fails with the server's error `code`. */
export const nullIf = (code, pending) => pending.catch((error) => (error.code === code ? null : Promise.reject(error)));

/** Stands for a view that is loaded at its first use. Each module costs a request, so loading them all would slow every page. */
export const lazy = (module, name) => async (context) => (await import(`./${module}.js`))[name](context);

/** Creates a row of a timeline. */
export const entry = (kind, when, ...content) => h(`li.${kind}`, h(".grow", content), ago(when));
