// An experiment's contenders, and where it stands.

import { interval } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { differences, jointName, modelName, shortName } from "../names.js";
import { badge, said, scrolling } from "../parts.js";

const PHASES = {
  created: ["cut short", "warn"],
  running: ["running", "warn"],
  failed: ["failed", "bad"],
  erasing: ["being erased"],
  erased: ["erased"],
};
const OUTCOMES = {
  winner: ["a winner", "good"],
  tie: ["too close to call", "good"],
  undecided: ["not enough evidence"],
};

export const experimentPage = (id) => `/console/experiments/${encodeURIComponent(id)}`;

export const phaseBadge = ({ status, outcome }) => badge(...(PHASES[status] ?? OUTCOMES[outcome]));

/** Contenders that differ only in their seeds are one submission. */
const seedOf = ({ varied }) => varied.seed != null && `seed ${varied.seed}`;

export function contenderName(one) {
  if (!one.submission_id) return one.label;
  const apart = [differences(one.submission_id), seedOf(one)].filter(Boolean).join(", ");
  return shortName(one.submission_id) + (apart && ` (${apart})`);
}

export const experimentTitle = ({ contenders, experiment_id }) =>
  jointName(contenders.map((one) => one.submission_id).filter(Boolean)) || experiment_id;

/** Puts the contenders' names in place of the labels by which the platform's sentences know them. */
export function withContenders(text, contenders) {
  const names = new Map(contenders.map((one) => [one.label, contenderName(one)]));
  // A label such as “best” or “3” could be a word of the sentence, and is the model's name anyway.
  const distinctive = [...names.keys()].filter((label) => /[^\p{L}\p{N}]/u.test(label));
  if (distinctive.length === 0) return text;
  const longestFirst = distinctive.sort((a, b) => b.length - a.length);
  const labels = longestFirst.map((label) => label.replace(/\W/g, "\\$&")).join("|");
  return text.replace(
    new RegExp(`(?<![\\w/-])(?:${labels})(?![\\w/-])`, "g"),
    (label) => names.get(label) ?? label,
  );
}

const FIGURES = [
  ["At equal length", (one) => format.percent(one.length_controlled_win_rate)],
  ["Latency", (one) => format.seconds(one.median_seconds)],
  ["Length", (one) => format.count(one.mean_characters)],
  ["Cut off", (one) => format.percent(one.cut_ratio)],
  ["Empty", (one) => format.percent(one.empty_ratio)],
  ["Chats", (one) => format.count(one.replies)],
];

export function race({ contenders, winner, pick }) {
  function row(one, place) {
    const isLeader = place === 0 && pick != null;
    const badges = [
      seedOf(one) && badge(seedOf(one)),
      one.baseline && badge("baseline"),
      isLeader && badge(winner ? "winner" : "safe pick", "good"),
      one.standing === "beaten" && badge("surely not the best"),
      one.standing === "failed" && badge("failed", "bad"),
    ];
    const name = one.submission_id
      ? modelName(one.submission_id, { isLinked: true, badges })
      : one.label;
    const figures = FIGURES.map(([title, show]) => `${title.toLowerCase()} ${show(one)}`).join(
      " · ",
    );
    return h(
      "tr",
      { "data-key": one.label },
      h(
        "td.model",
        name,
        one.failure && said(one.failure),
        one.replies > 0 && h("small.muted.below.narrow", figures),
      ),
      h("td.rating", winRate(one)),
      FIGURES.map(([, show]) => h("td.number.wide", show(one))),
    );
  }
  const baseline = contenders.find((one) => one.baseline && one.standing !== "failed");
  const head = [
    h("th", "Contender"),
    h("th", `Wins against the ${baseline ? "baseline" : "others"}`),
    FIGURES.map(([title]) => h("th.number.wide", title)),
  ];
  const note =
    "A tie is half a win. Each bar runs from 0% to 100%, and its band is a 95% interval that narrows with each round. The verdict compares chat by chat, so it can be sure where two bands overlap. “At equal length” is the win rate if both replies were as long. Latency is the median, and length the mean characters of a reply.";
  return h(
    "section.card.flush",
    scrolling(
      "Contenders",
      h("table.race", h("thead", h("tr", head)), h("tbody", contenders.map(row))),
    ),
    h("p.footnote.muted", note),
  );
}

function winRate({ win_rate, low, high }) {
  if (win_rate == null) return h("span.muted", "Not yet known");
  return h(
    "div.estimate",
    h("strong", format.percent(win_rate)),
    h("small.muted", low !== high && `${format.percent(low)} to ${format.percent(high)}`),
    interval(low, win_rate, high, (share) => share, format.percent),
  );
}
