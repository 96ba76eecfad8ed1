// Helpers that create DOM elements. A string always becomes a text node, never markup.

/** Creates an element: h("a.button", {href, onclick}, ...children). Falsy attributes and children are skipped, except 0. */
export function h(spec, ...rest) {
  const [tag, ...classes] = spec.split(".");
  const element = tag.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4))
    : document.createElement(tag || "div");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  return fill(element, rest);
}

/** Replaces an element's children, and returns the element. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export const badge = (text, tone = "muted") => h(`span.badge.${tone}`, text);
export const empty = (title, ...more) => h(".empty", h("h2", title), more);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

/** Creates an external link. A URL that is not http, https or mailto is shown as plain text. */
export function externalLink(url, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(url)) return h("span", children);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, children);
}

export function toast(text, tone = "") {
  const container = document.querySelector(".toasts") ?? document.body.appendChild(h(".toasts", { role: "status" }));
  const note = container.appendChild(h(`.card.${tone}`, { onclick: () => note.remove() }, text));
  setTimeout(() => note.remove(), tone ? 12000 : 4000);
}

/** Disables a button, and returns a function that enables it and gives back the keyboard focus that it lost. */
function markBusy(element) {
  const focused = document.activeElement === element;
  Object.assign(element, { disabled: true, ariaBusy: "true" });
  return () => {
    Object.assign(element, { disabled: false, ariaBusy: null });
    if (focused && document.activeElement === document.body) element.focus({ preventScroll: true });
  };
}

/** Creates a button that is disabled while `work` runs, and shows any error as a toast. */
export function button(spec, label, work) {
  const element = h(`button${spec}`, { type: "button", onclick }, label);
  async function onclick() {
    const release = markBusy(element);
    try {
      await work();
    } catch (error) {
      toast(error.message, "bad");
    }
    release();
  }
  return element;
}

export const field = (label, attributes, hint) =>
  h("label", label, h("input", { autocomplete: "off", spellcheck: "false", ...attributes }), hint && h("span.hint", hint));

/** Opens a modal form. It stays open, with what was typed, until `submit` succeeds or the user cancels. */
export function openDialog({ title, body, verb, danger, submit }) {
  const failure = h("p.problem", { role: "alert" });
  const submitButton = h(danger ? "button.primary.danger" : "button.primary", verb);
  const cancel = h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const form = h("form.stack", { onsubmit }, h("h2", title), body, failure, h("footer.row", cancel, submitButton));
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() }, form);
  async function onsubmit(event) {
    event.preventDefault();
    const release = markBusy(submitButton);
    try {
      await submit(Object.fromEntries(new FormData(form)));
      dialog.close();
    } catch (error) {
      if (dialog.open) fill(failure, error.message);
      else toast(error.message, "bad");
    }
    release();
  }
  document.body.appendChild(dialog).showModal();
}
