// Lays out what a model wrote: paragraphs, lists, emphasis and code. It has no links, pictures or
// HTML, and builds its elements itself, so a reply cannot load or run anything.

import { h } from "./dom.js";

const FENCE = /^\s*```[^`]*$/;
const HEADING = /^#{1,6} +(?=\S)/;
const ITEM = /^\s*(?:[-*+]|(\d{1,6})[.)]) +(?=\S)/;

// A span's length is bounded, so that marks which are never closed cannot stall the page.
const between = (mark) =>
  `(?<![\\w*])${mark}(?=[^\\s*_])(.{1,1000}?)(?<=[^\\s*_])${mark}(?![\\w*])`;
const SPANS = [
  ["`([^`\\n]{1,1000})`", (text) => h("code", text)],
  [between("\\*{3}"), (text) => h("strong", h("em", text))],
  [between("\\*{2}"), (text) => h("strong", inline(text))],
  [between("\\*"), (text) => h("em", inline(text))],
  [between("_"), (text) => h("em", inline(text))],
];
const ANY_SPAN = new RegExp(SPANS.map(([pattern]) => pattern).join("|"), "s");

/** Splitting gives the text before each span, and then a group for each kind of span. */
const inline = (text) =>
  text.split(ANY_SPAN).map((part, index) => {
    const span = SPANS[(index % (SPANS.length + 1)) - 1];
    return span && part ? span[1](part) : part;
  });

/** Each has a `tag` and its `lines`. A fence that is never closed runs to the end. */
function blocks(text) {
  const all = [];
  let open = null;
  const begin = (tag) => all.push((open = { tag, lines: [] }));
  for (const line of text.split(/\r?\n/)) {
    if (FENCE.test(line) && open?.tag !== "pre") begin("pre");
    else if (open?.tag === "pre" && line.trim() !== "```") open.lines.push(line);
    else if (open?.tag === "pre" || !line.trim()) open = null;
    else if (HEADING.test(line)) {
      all.push({ tag: "heading", lines: [line.replace(HEADING, "")] });
      open = null;
    } else {
      const item = line.match(ITEM);
      const tag = item ? (item[1] ? "ol" : "ul") : "p";
      if (open?.tag !== tag) begin(tag);
      open.lines.push(line);
    }
  }
  return all;
}

function block({ tag, lines }) {
  const text = lines.join("\n");
  if (tag === "pre") return h("pre", text);
  if (tag === "heading") return h("p", h("strong", inline(text)));
  if (tag === "p") return h("p", inline(text));
  // Each item keeps the number that the model gave it.
  const item = (line) => h("li", { value: line.match(ITEM)[1] }, inline(line.replace(ITEM, "")));
  return h(tag, lines.map(item));
}

export const markdown = (text) => blocks(text).map(block);
