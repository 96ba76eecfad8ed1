// Draws a block of code, with a button that copies it. The server finds the tokens to colour.
import { button, fill, h, toast } from "./dom.js";
import { call } from "./http.js";

const MAX_HIGHLIGHTED = 20_000;
const tokensByCode = new Map(); // an answer is drawn again and again while it streams

export function copyButton(label, getText) {
  return button(".quiet.small.copy", label, async () => {
    if (!navigator.clipboard) throw new Error("The browser allows copying only on localhost or over HTTPS.");
    await navigator.clipboard.writeText(getText());
    toast("Copied.");
  });
}

export function codeBlock(code, language) {
  const block = h("pre", { tabindex: 0 }, code);
  if (language && code.length <= MAX_HIGHLIGHTED) {
    const key = `${language} ${code}`;
    if (!tokensByCode.has(key)) tokensByCode.set(key, call("api/highlight", { method: "POST", body: { code, language } }).catch(() => null));
    tokensByCode.get(key).then((reply) => reply && fill(block, reply.tokens.map(([kind, text]) => (kind ? h(`span.token.${kind}`, text) : text))));
  }
  return h(".code", block, copyButton("Copy", () => code));
}
