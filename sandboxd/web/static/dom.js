// Making elements. A string always becomes a text node, never markup.

/** h("a.button", {href, onclick}, ...children). Falsy attributes and children are left out, except 0. */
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

export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export const badge = (text, tone = "muted") => h(`span.badge.${tone}`, text);
export const empty = (title, ...more) => h(".empty", h("h2", title), more);
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);

/** A link to elsewhere. One that is not plainly to the web stays text. */
export function outward(url, ...children) {
  if (!/^(https?:\/\/|mailto:)/i.test(url)) return h("span", children);
  return h("a", { href: url, title: url, target: "_blank", rel: "noopener noreferrer" }, children);
}

export function toast(text, tone = "") {
  const all = document.querySelector(".toasts") ?? document.body.appendChild(h(".toasts", { role: "status" }));
  const note = all.appendChild(h(`.card.${tone}`, { onclick: () => note.remove() }, text));
  setTimeout(() => note.remove(), tone ? 12000 : 4000);
}

/** Disables a button until the result is called. That takes the keyboard's focus away, so it is given back. */
function occupy(element) {
  const focused = document.activeElement === element;
  Object.assign(element, { disabled: true, ariaBusy: "true" });
  return () => {
    Object.assign(element, { disabled: false, ariaBusy: null });
    if (focused && document.activeElement === document.body) element.focus({ preventScroll: true });
  };
}

/** It is disabled while its work lasts, and shows a failure. */
export function button(spec, label, work) {
  const element = h(`button${spec}`, { type: "button", onclick }, label);
  async function onclick() {
    const release = occupy(element);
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

/** A form that stays open, with what was typed, until `submit` succeeds or the user leaves. */
export function ask({ title, body, verb, danger, submit }) {
  const failure = h("p.problem", { role: "alert" });
  const go = h(danger ? "button.primary.danger" : "button.primary", verb);
  const cancel = h("button", { type: "button", autofocus: danger, onclick: () => dialog.close() }, "Cancel");
  const form = h("form.stack", { onsubmit }, h("h2", title), body, failure, h("footer.row", cancel, go));
  const dialog = h("dialog.card", { "aria-label": title, onclose: () => dialog.remove() }, form);
  async function onsubmit(event) {
    event.preventDefault();
    const release = occupy(go);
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
