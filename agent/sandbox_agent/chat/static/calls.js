// Draws a tool call as a card: a command, a search, a subagent, or any other tool.
import { copyButton } from "./code.js";
import { badge, button, fill, h, externalLink } from "./dom.js";
import { count, keepScrolledToEnd, stripEscapes } from "./format.js";
import { markdown } from "./markdown.js";

export const SHOWN = 100_000; // characters of live output

function outcome({ state, output, approval }, running) {
  if (state === "approval-requested") return badge("needs approval", "warn");
  if (state === "output-denied" || approval?.approved === false) return badge("denied", "bad");
  if (state === "output-error") return badge("failed", "bad");
  if (!output) return running ? badge("running", "working") : badge("not ended", "warn");
  if (output.sources) return h("span.hint", count(output.sources.length, "page"));
  return output.exitCode == null ? badge("done", "good") : badge(`exit ${output.exitCode}`, output.exitCode ? "bad" : "good");
}

/** Escapes characters that hide or reorder text, so that the user sees exactly what they approve. */
const visible = (text) => text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);

function title({ type, input }) {
  if (type === "tool-bash" && typeof input?.command === "string") return h("code.grow", visible(`$ ${input.command}`));
  if (type === "tool-web_search") return h("span.grow", h("span.muted", "Searched for "), String(input?.query));
  if (type === "tool-task") return h("span.grow", h("span.muted", input?.fork ? "Subagent, in a fork: " : "Subagent: "), visible(String(input?.prompt)));
  return h("code.grow", visible(`${type.slice(5)} ${JSON.stringify(input)}`));
}

function approval(part, answer) {
  const reason = h("input.grow", { placeholder: "If you deny it, say why (optional)", "aria-label": "Reason", maxlength: 10_000, onkeydown });
  const reply = (approved) => answer({ id: part.approval.id, approved, reason: reason.value });
  function onkeydown(event) {
    if (event.key === "Enter" && !event.isComposing && reason.value.trim()) reply(false);
  }
  return h("fieldset.row.approval", button(".primary", "Approve", () => reply(true)), button("", "Deny", () => reply(false)), reason);
}

/** Returns a card. Its `inside` holds the cards of a subagent's calls, and its `update` redraws it from `part`. */
export function callCard(part, answer) {
  const status = h("span");
  const box = h("pre.terminal", { tabindex: 0, hidden: true });
  const [inside, result] = [h(".stack.parts.inside"), h(".inside.markdown", { hidden: true })];
  const folded = ["tool-task", "tool-web_search"].includes(part.type);
  const copy = part.type === "tool-bash" && h(".row.tools", copyButton("Copy command", () => part.input.command), copyButton("Copy output", () => box.textContent));
  let chosen = folded; // once the user has opened or closed the card, it stays so
  const details = h("details", h("summary", { onclick: () => (chosen = true) }, title(part), status), inside, box, result, copy);
  const element = h(".card.call", details);
  let asking;

  function update(running) {
    fill(status, outcome(part, running));
    const { output } = part;
    if (output?.sources) {
      fill(result, h("ul", output.sources.map(({ url, title }) => h("li", externalLink(url, title || url))))).hidden = false;
    } else if (output && part.type === "tool-task") {
      fill(result, markdown(output.text)).hidden = false;
    } else {
      const note = output?.summary.replace(/^(Exit code \d+|Done)\. ?/, "");
      const text = [part.live ?? output?.text, part.errorText ?? (note && `[${note}]`)].filter(Boolean).join("\n");
      box.hidden = !text;
      keepScrolledToEnd(box, () => fill(box, stripEscapes(text)));
    }
    if (!chosen) details.open = !output || Boolean(output.exitCode); // a call that went well is folded
    const waits = part.state === "approval-requested";
    if (waits !== Boolean(asking)) asking = waits ? element.appendChild(approval(part, answer)) : asking.remove();
    element.classList.toggle("asking", waits);
    if (waits) element.parentElement.closest("details")?.setAttribute("open", "");
  }
  return { element, inside, update };
}
