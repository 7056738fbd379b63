// The leaderboard's table.

import { interval, scale } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { modelName, shortName } from "../names.js";
import { badge, standing, statusBadge } from "../parts.js";

/** With fewer, a model cannot be the champion either. */
export const BATTLES_NEEDED = 30;

export const isRated = (row) => row.celo_rating != null;
export const isSettled = (row) => row.num_battles >= BATTLES_NEEDED;

// `best` is the sign of the first sort: 1 where less is better. `of` gives what is sorted.
const COLUMNS = [
  { name: "#", of: (row) => row.rank, best: 1, show: format.count, style: "rank" },
  {
    name: "Model",
    of: (row) => shortName(row.submission_id),
    best: 1,
    draw: model,
    style: "model",
  },
  { name: "Rating", of: (row) => row.celo_rating, best: -1, draw: rating, style: "rating" },
  {
    name: "Battles",
    of: (row) => row.num_battles,
    best: -1,
    show: format.count,
    style: "number.wide",
  },
  {
    name: "Wins",
    of: (row) => row.win_ratio,
    best: -1,
    show: format.percent,
    style: "number.wide",
  },
  {
    name: "Thumbs",
    of: (row) => row.thumbs_up - row.thumbs_down,
    best: -1,
    draw: thumbs,
    style: "number.wide",
  },
  {
    name: "Length",
    of: (row) => row.mean_reply_characters,
    best: -1,
    show: format.count,
    style: "number.wide",
  },
  {
    name: "Latency",
    of: (row) => row.latency_seconds,
    best: 1,
    show: format.seconds,
    style: "number.wide",
  },
  {
    name: "Safety",
    of: (row) => row.safety_score,
    best: -1,
    show: format.decimal,
    style: "number.wide",
  },
  { name: "Status", of: (row) => standing(row)[0], best: 1, draw: statusBadge, style: "wide" },
];

/** What has not been measured comes last in both directions. */
export function sorted(rows, { column, sign }) {
  const of = COLUMNS.find(({ name }) => name === column)?.of;
  if (!of) return rows;
  return rows.toSorted((one, other) => {
    const [a, b] = [of(one), of(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "string" ? a.localeCompare(b, [], { numeric: true }) : a - b);
  });
}

/** `board` is the whole of it, and `onsort` gets the next `order`. */
export function standings(rows, { board, me, order, onsort }) {
  // The wide interval of a newcomer would flatten all others, so it is cut off.
  const settled = board.rows.filter(isSettled);
  const scaled = settled.length > 1 ? settled : board.rows.filter(isRated);
  const place = scale(scaled.flatMap((row) => [row.celo_low, row.celo_high]));
  const context = { board, me, place, hasGroups: board.rows.some((row) => row.group > 1) };

  function header({ name, best, style }) {
    const isSorted = order.column === name;
    const onclick = () => onsort({ column: name, sign: isSorted ? -order.sign : best });
    const direction = isSorted && (order.sign > 0 ? "ascending" : "descending");
    return h(
      `th.${style}`,
      { scope: "col", "aria-sort": direction },
      h("button", { onclick }, name),
    );
  }
  const cell = (row, { of, show, draw, style }) =>
    h(`td.${style}`, draw ? draw(row, context) : show(of(row)));
  const line = (row) =>
    h(
      "tr",
      { "data-key": row.submission_id },
      COLUMNS.map((column) => cell(row, column)),
    );
  return h("table.standings", h("thead", h("tr", COLUMNS.map(header))), h("tbody", rows.map(line)));
}

function model(row, { board, me, hasGroups }) {
  const id = row.submission_id;
  const badges = [
    id === board.champion && badge("champion", "warn"),
    isRated(row) && !isSettled(row) && badge("too few battles to tell"),
  ];
  const isLinked = me.admin || me.developer_uid === row.developer_uid;
  const kind =
    row.submission_type === "basic"
      ? format.parameters(row.model_num_parameters)
      : row.submission_type;
  const notes = [row.developer_uid, kind, hasGroups && row.group && `group ${row.group}`];
  // What a phone has no columns for.
  const figures = [
    format.plural(row.num_battles, "battle"),
    `${format.seconds(row.latency_seconds)} latency`,
    row.mean_reply_characters != null && `${format.count(row.mean_reply_characters)} characters`,
    row.thumbs_up + row.thumbs_down > 0 && `thumbs ${thumbs(row)}`,
  ];
  return [
    modelName(id, { isLinked, badges }),
    h("small.muted.below", notes.filter(Boolean).join(" · ")),
    h("small.muted.below.narrow", statusBadge(row), " ", figures.filter(Boolean).join(" · ")),
  ];
}

function rating(row, { place }) {
  if (!isRated(row)) return h("span.muted", "No battles");
  const margin = (row.celo_high - row.celo_low) / 2;
  return h(
    isSettled(row) ? "div.estimate" : "div.estimate.unsettled",
    h("strong", format.rating(row.celo_rating)),
    h("small.muted", margin > 0 ? `±${format.rating(margin)}` : "anchor"),
    interval(row.celo_low, row.celo_rating, row.celo_high, place, format.rating),
  );
}

function thumbs(row) {
  return format.thumbs(row.thumbs_up, row.thumbs_down);
}
