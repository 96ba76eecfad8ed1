// The controls of the Settings tab. An editor has an `element`, and a `read()` that returns its value or throws.
// For a read-only token, an editor only shows its value.
import { button, field, h } from "./dom.js";
import { grant, ifWriting, select } from "./parts.js";

const UNITS = { 1: "seconds", 60: "minutes", 3600: "hours", 86400: "days" };

const textarea = (attributes, text) => h("textarea.mono", { rows: 1, spellcheck: "false", readonly: grant.read_only, ...attributes }, text);

/** Edits a number. If `ifEmpty` is given, the field may be empty, which reads as null; `ifEmpty` says what that means. */
export function numberEditor(label, value, { hint, ifEmpty, step = "any" } = {}) {
  const element = field(label, { type: "number", min: 0, step, value, required: !ifEmpty, placeholder: ifEmpty, readonly: grant.read_only }, hint);
  const input = element.querySelector("input");
  return { element, read: () => (input.value === "" ? null : input.valueAsNumber) };
}

/** Edits seconds as a number and a unit. It starts with the largest unit that makes a whole number, or for no duration with `usualUnit`. */
export function durationEditor(label, seconds, { usualUnit = "minutes", ...options } = {}) {
  const fits = (length) => (seconds ? seconds % length === 0 : UNITS[length] === usualUnit);
  const length = Object.keys(UNITS).findLast(fits) ?? "1";
  const { element, read } = numberEditor(label, seconds && seconds / length, options);
  const input = Object.assign(element.querySelector("input"), { ariaLabel: label, ariaDescription: options.hint });
  const [row, unit] = [h("span.duration"), select({ "aria-label": `Unit of ${label}`, disabled: grant.read_only }, UNITS, length)];
  input.replaceWith(row);
  row.append(input, unit);
  return { element, read: () => read() && Number((read() * unit.value).toPrecision(12)) }; // 1.1 * 3600 is not exactly 3960
}

/** Edits a list of words, one on each line. */
export function linesEditor(label, lines, hint) {
  const input = textarea({}, lines.join("\n"));
  return { element: h("label", label, input, h("span.hint", hint)), read: () => input.value.split(/\s+/).filter(Boolean) };
}

export function jsonEditor(label, value, hint) {
  const input = textarea({}, JSON.stringify(value, null, 2));
  function read() {
    try {
      return JSON.parse(input.value.trim() || "{}");
    } catch (error) {
      throw new Error(`${label}: ${error.message}`);
    }
  }
  return { element: h("label", label, input, h("span.hint", hint)), read };
}

/**
 * Edits a table of texts whose first column is a unique name. It reads as an array of rows, without the empty ones.
 * `noun` names one row. A column has a `title`, and may have `multiline` or attributes for its input.
 */
export function rowsEditor(noun, columns, rows) {
  const list = h(".rows");
  const readers = new WeakMap();

  function cell({ title, multiline, ...extra }, text = "") {
    const attributes = { "aria-label": `${title} of the ${noun}`, placeholder: title, ...extra };
    const input = multiline
      ? textarea(attributes, text)
      : h("input.mono", { value: text, autocomplete: "off", spellcheck: "false", readonly: grant.read_only, ...attributes });
    const shown = input.value; // a control changes line endings, so an untouched text is returned as it came
    return { input, read: () => (input.value === shown ? text : input.value) };
  }
  function addRow(texts) {
    const cells = columns.map((column, n) => cell(column, texts[n]));
    const remove = button(".quiet.small", "Remove", () => (row.remove(), add.focus()));
    remove.ariaLabel = `Remove the ${noun} ${texts[0] ?? ""}`.trim();
    const row = list.appendChild(h(".row", cells.map(({ input }) => input), ifWriting(remove)));
    readers.set(row, () => cells.map((each) => each.read()));
    return cells[0].input;
  }
  function read() {
    const filled = [...list.children].map((row) => readers.get(row)()).filter((texts) => texts.some(Boolean));
    const names = new Set();
    for (const [name] of filled) {
      if (!name) throw new Error(`Each ${noun} needs a name.`);
      if (names.has(name)) throw new Error(`The ${noun} ${name} is given twice.`);
      names.add(name);
    }
    return filled;
  }

  const add = button(".small", `Add a ${noun}`, () => addRow([]).focus());
  rows.forEach(addRow);
  const none = grant.read_only && !rows.length && h("p.muted", `No ${noun}s.`);
  return { element: h(".rows", list, none, ifWriting(h(".row", add))), read };
}

/** Edits an object whose values are texts. */
export function mapEditor(noun, columns, object) {
  const { element, read } = rowsEditor(noun, columns, Object.entries(object));
  return { element, read: () => Object.fromEntries(read()) };
}
