// Formats sizes, times and command output for display.
import { h } from "./dom.js";

export function bytes(count) {
  if (count == null) return "–";
  let unit = 0;
  for (; count >= 999.5 && unit < 5; unit++) count /= 1000;
  return `${count.toFixed(unit && count < 9.95 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB", "PB"][unit]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 90) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

// Creating a formatter is slow, and a list formats hundreds of times.
const DATE = new Intl.DateTimeFormat([], { dateStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" });

/** A file can have a time that Date cannot parse, for which a formatter would throw. */
const formatWith = (formatter, when) => (isNaN(new Date(when)) ? String(when) : formatter.format(new Date(when)));

export const moment = (when) => formatWith(DATE_AND_TIME, when);

export function ago(when) {
  if (!when) return "never";
  const minutes = Math.floor((Date.now() - new Date(when)) / 60000);
  let text = formatWith(DATE, when);
  if (minutes < 60) text = minutes < 1 ? "just now" : `${minutes} min ago`;
  else if (minutes < 48 * 60) text = `${Math.floor(minutes / 60)} h ago`;
  return h("time", { datetime: when, title: moment(when) }, text);
}

export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? "" : "s"}`;

/** Strips terminal escape codes. Of a line that was overwritten, as by a progress bar, only the last version stays. */
export function stripEscapes(output) {
  const stripped = output.replace(/\x1b(\[[0-?]{0,40}[ -/]{0,4}[@-~]|\][^\x07\x1b]{0,500}(\x07|\x1b\\))/g, "");
  return stripped.split("\n").map((line) => line.split("\r").findLast(Boolean) ?? "").join("\n");
}

/** Runs `change`, and then scrolls `box` to its end, unless the user had scrolled away from the end. */
export function keepScrolledToEnd(box, change) {
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 60;
  change();
  if (atEnd) box.scrollTop = box.scrollHeight;
}
