// Renders the Markdown that models write as DOM elements. HTML is shown as text, and an outside image as a link.
import { codeBlock } from "./code.js";
import { h, externalLink } from "./dom.js";

const MAX_DEPTH = 12;
const FENCE = /^ {0,3}(`{3,}|~{3,})([^`]*)$/;
const TASK = /^\[([ xX])\] /;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( ?\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})([-*+]|\d{1,9}[.)]) {1,4}/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[-:| ]+$/;
// Every span's length is bounded, so that an unclosed marker does not cause a scan to the end of the text.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?!`)(?<code>.{1,1000}?)\k<ticks>/,
    /(?<image>!?)\[(?<label>[^[\]]{0,500})\]\((?<url><[^<>\n]{1,1000}>|(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<bare>https?:\/\/[^\s<>()]{0,2000}[^\s<>().,;:!?'"*_])/,
    /\*\*\*(?<both>[^\s*].{0,1000}?)\*\*\*/,
    /(?<bold>\*\*|(?<!\w)__)(?<strong>\S.{0,1000}?)(?<!\s)\k<bold>/,
    /(?<!\w)(?<mark>[*_])(?<em>[^\s*_].{0,500}?)(?<!\s)\k<mark>(?!\w)/,
    /~~(?<del>\S.{0,500}?)~~/,
  ].map((pattern) => pattern.source).join("|"),
  "gs",
);

let fileUrl; // of the text that is being rendered

/** `urlOf` returns the URL from which a named file of the sandbox is downloaded, or nothing if there is no such file. */
export function markdown(text, urlOf = () => {}) {
  fileUrl = urlOf;
  return blocks(text.split(/\r?\n/), 0);
}

function link(target, isImage, label, depth) {
  const url = target.replace(/^<|>$/g, "");
  const [href, words] = [fileUrl(url), label ? spans(label, depth) : url];
  if (!href) return externalLink(url, isImage && "Image: ", words);
  const onerror = ({ target }) => target.replaceWith(label || url);
  return h("a", { href, download: true }, isImage ? h("img.shown", { src: href, alt: label || url, onerror }) : words);
}

function spans(text, depth) {
  const nodes = [];
  let end = 0;
  for (const match of depth < MAX_DEPTH ? text.matchAll(SPAN) : []) {
    nodes.push(text.slice(end, match.index), span(match.groups, depth + 1));
    end = match.index + match[0].length;
  }
  return [nodes, text.slice(end)];
}

function span({ escaped, code, image, label, url, bare, both, strong, em, del }, depth) {
  if (code) return fileUrl(code) ? h("a", { href: fileUrl(code), download: true }, h("code", code)) : h("code", code);
  if (url) return link(url, image, label, depth);
  if (bare) return externalLink(bare, bare);
  if (both) return h("strong", h("em", spans(both, depth)));
  return escaped ?? h(strong ? "strong" : em ? "em" : "del", spans(strong ?? em ?? del, depth));
}

function blocks(original, depth) {
  if (depth > MAX_DEPTH) return [h("p", original.join("\n"))];
  let at = 0;
  const lines = original.map((line) => line.replaceAll("\t", "    "));
  const take = (belongs) => {
    const from = at;
    while (at < lines.length && belongs(lines[at], lines[at + 1] ?? "")) at++;
    return lines.slice(from, at);
  };
  const isTable = (line, next) => line.includes("|") && TABLE_RULE.test(next);
  const isProse = (line, next) => line.trim() && ![FENCE, HEADING, RULE, QUOTE, ITEM].some((kind) => kind.test(line)) && !isTable(line, next);

  function fenced(fence, info) {
    const from = ++at;
    take((line) => !(line.trim().startsWith(fence) && /^[`~]+$/.test(line.trim())));
    const code = original.slice(from, at); // with its tabs, since it may be copied
    const isClosed = at++ < lines.length;
    return codeBlock(code.join("\n"), isClosed && info.trim().split(" ")[0]);
  }

  function list(first) {
    const ordered = /\d/.test(first[2]);
    const items = [];
    for (let item; (item = ITEM.exec(lines[at] ?? "")) && /\d/.test(item[2]) === ordered; ) {
      const opening = lines[at++].slice(item[0].length);
      const rest = take((line) => !line.trim() || line.startsWith(`${item[1]}  `));
      const indent = new RegExp(`^ {0,${item[0].length}}`);
      const task = TASK.exec(opening);
      const box = task && h("input", { type: "checkbox", disabled: true, checked: task[1] !== " ", "aria-label": "Done" });
      items.push(h(task ? "li.task" : "li", box, blocks([opening.replace(TASK, ""), ...rest.map((line) => line.replace(indent, ""))], depth + 1)));
    }
    return h(ordered ? "ol" : "ul", { start: ordered && parseInt(first[2]) }, items);
  }

  function table() {
    const cells = (line) => line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
    const row = (tag, line) => h("tr", cells(line).map((cell) => h(tag, spans(cell.trim().replaceAll("\\|", "|"), 0))));
    const [head, , ...body] = take((line) => line.includes("|"));
    return h("table", h("thead", row("th", head)), h("tbody", body.map((line) => row("td", line))));
  }

  function block(line) {
    let match;
    if ((match = FENCE.exec(line))) return fenced(match[1], match[2]);
    if ((match = HEADING.exec(line))) return at++, h(`h${Math.min(6, match[1].length + 2)}`, spans(match[2], 0));
    if (RULE.test(line)) return at++, h("hr");
    if (QUOTE.test(line)) return h("blockquote", blocks(take((quoted) => QUOTE.test(quoted)).map((quoted) => quoted.replace(QUOTE, "")), depth + 1));
    if ((match = ITEM.exec(line))) return list(match);
    if (isTable(line, lines[at + 1] ?? "")) return table();
    return h("p", spans(take(isProse).join("\n"), 0));
  }

  const nodes = [];
  for (const blank = (line) => !line.trim(); take(blank), at < lines.length; ) nodes.push(block(lines[at]));
  return nodes;
}
