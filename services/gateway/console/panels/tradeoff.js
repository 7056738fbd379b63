// Ratings plotted against latency, to show what more quality costs.

import { clipped, levels, scale } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { modelName, shortName } from "../names.js";
import { card, letter } from "../parts.js";
import { isSettled } from "./standings.js";

/** The room around a rating from few battles, whose whole interval would flatten the others. */
const UNSETTLED_POINTS = 200;

/** Each of `rows` has the letter of its place. */
export function tradeoff(rows) {
  // Ratings compare only within a group.
  const plotted = rows.filter((row) => row.latency_seconds > 0 && row.group === rows[0].group);
  if (plotted.length < 2) return null;
  const ratings = plotted.flatMap((row) => {
    const room = isSettled(row) ? Infinity : UNSETTLED_POINTS;
    return [
      Math.max(row.celo_low, row.celo_rating - room),
      Math.min(row.celo_high, row.celo_rating + room),
    ];
  });
  const times = plotted.map((row) => row.latency_seconds);
  const [height, across] = [clipped(scale(ratings, 0)), scale(times.map(Math.log), 0)];
  const outdoes = (row) => (other) =>
    isSettled(other) &&
    other.celo_low > row.celo_high &&
    other.latency_seconds <= row.latency_seconds;

  function point(row) {
    // Settings of one model often share a stress check, and would hide each other.
    const alike = plotted.filter((other) => other.latency_seconds === row.latency_seconds);
    const x = across(Math.log(row.latency_seconds));
    const place = {
      "--x": x,
      "--aside": alike.indexOf(row) - x * (alike.length - 1),
      "--low": height(row.celo_low),
      "--at": height(row.celo_rating),
      "--high": height(row.celo_high),
    };
    const isFaint = !isSettled(row) || plotted.some(outdoes(row));
    return h(isFaint ? "div.point.faint" : "div.point", place, letter(rows.indexOf(row)));
  }
  function key(row) {
    const better = plotted.find(outdoes(row));
    const figures = `${format.rating(row.celo_rating)} in ${format.seconds(row.latency_seconds)}`;
    const verdict = [
      !isSettled(row) && ", from too few battles to tell",
      better && `. ${shortName(better.submission_id)} is surely better, and no slower.`,
    ];
    return h(
      "li.lettered",
      letter(rows.indexOf(row)),
      h("div", modelName(row.submission_id), h("small.muted", figures, verdict)),
    );
  }
  return card(
    "Quality against latency",
    h(
      "p.muted",
      "Higher and further left is better. Each line is a rating's 95% interval, which after few battles can run past the edge. Latency is on a logarithmic scale, and models of the same latency stand side by side.",
    ),
    h(
      "div.tradeoff",
      h(
        "figure.chart",
        { "aria-hidden": "true" },
        levels(ratings),
        h("div.plot", plotted.map(point)),
        h(
          "figcaption",
          [...new Set([Math.min(...times), Math.max(...times)])].map((time) =>
            h("span", format.seconds(time)),
          ),
        ),
      ),
      h("ol.legend", plotted.map(key)),
    ),
  );
}
