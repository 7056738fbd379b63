// A submission's log, which keeps to its end unless the reader has scrolled away.

import { bar } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { badge } from "../parts.js";
import { plain } from "../wording.js";

const NEAR_END_PX = 40;

export function liveLog() {
  const lines = h("div.log", { role: "log", tabindex: 0, "aria-label": "Log" });
  const [state, work] = [h("span"), h("div.progress")];
  return {
    element: h("section.card", h("div.spread", h("h2", "Log"), state), lines, work),
    add({ timestamp, level, entry }) {
      const isAtEnd = lines.scrollHeight - lines.scrollTop - lines.clientHeight < NEAR_END_PX;
      lines.append(
        h(
          "div",
          { "data-level": level },
          h("time", { datetime: timestamp }, format.clock(timestamp)),
          h("span", plain(entry)),
        ),
      );
      if (isAtEnd) lines.scrollTop = lines.scrollHeight;
      fill(work);
    },
    progress({ task, done_bytes, total_bytes }) {
      const text = `${task}: ${format.bytes(done_bytes)} of ${format.bytes(total_bytes)}`;
      fill(
        work,
        done_bytes < total_bytes && [h("small.muted", text), bar(done_bytes / total_bytes)],
      );
    },
    connected(isLive) {
      fill(state, isLive ? badge("live", "good") : badge("disconnected", "warn"));
    },
  };
}
