// Drawings. Each has its numbers in text beside it or in its label.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

/** Maps the range of `values`, with a margin, to 0..1. */
export function scale(values, margin = 0.04) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const span = (most - least) * (1 + 2 * margin);
  return (value) => (span ? 0.5 + (value - (least + most) / 2) / span : 0.5);
}

/** As `place`, but cut off at 0 and 1. */
export const clipped = (place) => (value) => Math.min(1, Math.max(0, place(value)));

/** The labels of an upright axis that spans these ratings. */
export function levels(ratings) {
  const [least, most] = [Math.min(...ratings), Math.max(...ratings)];
  const label = (level) => h("span", format.rating(level));
  return h("div.levels", [most, (least + most) / 2, least].map(label));
}

export const bar = (share) => h("span.bar", { "--share": share, "aria-hidden": "true" });

/** A 95% interval, with a dot at `at`. `place` maps a value to 0..1, where it is cut off, and `show` puts it in words. */
export function interval(low, at, high, place, show) {
  const title = low === high ? show(at) : `95% interval: ${show(low)} to ${show(high)}`;
  const within = clipped(place);
  return h("span.interval", {
    role: "img",
    title,
    "--low": within(low),
    "--at": within(at),
    "--high": within(high),
  });
}

/** A rating and its interval, from left to right as the battles add up. */
export function ratingOverTime(points) {
  const ratings = points.map((point) => point.rating);
  const ends = ratings.flatMap(({ low, high }) => [low, high]);
  const [across, up] = [
    scale(
      ratings.map(({ battles }) => Math.log(battles)),
      0,
    ),
    scale(ends, 0),
  ];
  const line = (name) =>
    ratings.map((one) => `${across(Math.log(one.battles))},${1 - up(one[name])}`);
  const label = ({ time, rating }) =>
    h("span", format.plural(rating.battles, "battle"), h("br"), format.moment(time));
  const summary = `From ${format.rating(ratings[0].rating)} to ${format.rating(ratings.at(-1).rating)}`;
  return h(
    "figure.chart",
    levels(ends),
    svg(
      "svg",
      { viewBox: "0 0 1 1", preserveAspectRatio: "none", role: "img", "aria-label": summary },
      [0, 0.5, 1].map((y) => svg("line.rule", { x1: 0, x2: 1, y1: y, y2: y })),
      svg("polygon.band", { points: [...line("high"), ...line("low").reverse()].join(" ") }),
      svg("polyline.trace", { points: line("rating").join(" ") }),
    ),
    h("figcaption", label(points[0]), label(points.at(-1))),
  );
}
