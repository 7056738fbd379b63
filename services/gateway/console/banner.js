// What concerns a whole page, in a strip at its top.

import { h, update } from "./dom.js";

const lines = new Map();

/** Shows `text` in place of the last on that `topic`, or without one takes that away. */
export function announce(topic, text) {
  if (text) lines.set(topic, text);
  else lines.delete(topic);
  // While the platform is out of reach, that explains all else.
  const shown = lines.has("outage") ? [lines.get("outage")] : [...lines.values()];
  const strip = document.querySelector(".banner");
  if (strip)
    update(
      strip,
      shown.map((line) => h("p", line)),
    );
}
