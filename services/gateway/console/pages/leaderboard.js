import { get, send } from "../api.js";
import { interval, scale } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { headToHead } from "../panels/head-to-head.js";
import {
  attempt,
  badge,
  empty,
  field,
  heading,
  notice,
  options,
  submissionPage,
} from "../parts.js";

const ROWS_AT_ONCE = 100;

// `best` is the sign of the first sort: 1 where less is better.
const COLUMNS = [
  { name: "#", key: "rank", best: 1, show: format.count, style: "rank" },
  { name: "Model", key: "display_name", best: 1, style: "model" },
  { name: "Rating", key: "celo_rating", best: -1, style: "rating" },
  { name: "Battles", key: "num_battles", best: -1, show: format.count, style: "number.wide" },
  { name: "Wins", key: "win_ratio", best: -1, show: format.percent, style: "number.wide" },
  { name: "Latency", key: "latency_seconds", best: 1, show: format.seconds, style: "number" },
  { name: "Safety", key: "safety_score", best: -1, show: format.decimal, style: "number.wide" },
  { name: "Status", key: "status", best: 1, show: badge, style: "wide" },
];

export default async function leaderboard({ me, query }) {
  const judge = query.get("judge") ?? "";
  const board = judge || query.get("board") === "judged" ? "judged" : "human";
  const ratings = await get(`/ratings?${new URLSearchParams({ board, judge })}`);
  // By name from here on, since another judge may come to count.
  const choice = { board, judge: ratings.judge ?? "" };
  const errors = h("div");
  const exportCsv = ({ target }) =>
    attempt([target], errors, "Nothing was exported", () => download(choice));
  const tab = (name, text) =>
    h("a", { href: `?board=${name}`, "aria-current": board === name && "page" }, text);
  const source =
    board === "human"
      ? format.plural(ratings.votes, "blind vote")
      : `${format.plural(ratings.votes, "verdict")} by ${ratings.judge ?? "a judge"}`;
  const top = heading(
    "Leaderboard",
    `Ratings from ${source}, with 95% intervals.`,
    h("div.segments", tab("human", "People"), tab("judged", "Judges")),
    ratings.rows.length > 0 && h("button", { onclick: exportCsv }, "Export CSV"),
  );
  if (ratings.rows.length === 0) {
    const submit =
      me.developer_uid && h("a.button.primary", { href: "/console/submit" }, "Submit a model");
    return [
      top,
      empty(
        "No models yet",
        "Deploy two models and vote on their battles, and their ratings appear here.",
        submit,
      ),
    ];
  }
  return [
    top,
    errors,
    judgePicker(ratings),
    ratings.agreement_summary && h("p", ratings.agreement_summary),
    ratings.votes === 0 && noVotes(board),
    standings(ratings, me, choice),
  ];
}

/** Each judge has a board of its own. */
function judgePicker({ judge, counting_judge, judges }) {
  const names = Object.keys(judges);
  if (names.every((name) => name === judge)) return null;
  const label = (name) => {
    const verdicts = format.plural(judges[name] ?? 0, "verdict");
    return `${name} (${verdicts}${name === counting_judge ? ", counts" : ""})`;
  };
  const all = [...new Set([judge ?? "", ...names])].map((name) => [name, name && label(name)]);
  const onchange = ({ target }) =>
    location.assign(`?${new URLSearchParams({ board: "judged", judge: target.value })}`);
  return field(
    "Judge",
    h("select", { onchange }, options(all)),
    "Only the judge that counts can make a champion or retire a model.",
  );
}

function noVotes(board) {
  const advice =
    board === "human"
      ? h(
          "p",
          "With two models deployed, ",
          h("a", { href: "/console/battle" }, "vote on a battle"),
          " to rate them.",
        )
      : h(
          "p",
          "An admin can have a model judge battles with ",
          h("code", "tiltyard arena run"),
          ".",
        );
  return notice("plain", "Nothing is rated yet", advice);
}

function standings(ratings, me, choice) {
  const rated = ratings.rows.filter((row) => row.celo_rating != null);
  const place = scale(rated.flatMap((row) => [row.celo_low, row.celo_high]));
  const hasGroups = rated.some((row) => row.group > 1);
  const view = { column: null, sign: 1, limit: ROWS_AT_ONCE };
  const [table, more, matchups] = [h("table.standings"), h("div.more"), headToHead(choice)];
  const search = h("input", {
    type: "search",
    placeholder: "Filter by name",
    "aria-label": "Filter",
    oninput: draw,
  });
  const statuses = [...new Set(ratings.rows.map((row) => row.status))].map((status) => [
    status,
    format.sentence(status),
  ]);
  const status = h(
    "select",
    { "aria-label": "Status", onchange: draw },
    options([["", "Any status"], ...statuses]),
  );

  function header(column) {
    const onclick = () => {
      Object.assign(view, { column, sign: view.column === column ? -view.sign : column.best });
      draw();
      table.querySelector("[aria-sort] button").focus();
    };
    const sorted = view.column === column && (view.sign > 0 ? "ascending" : "descending");
    return h(
      `th.${column.style}`,
      { scope: "col", "aria-sort": sorted },
      h("button", { onclick }, column.name),
    );
  }

  function cell(row, { key, show, style }) {
    if (show) return h(`td.${style}`, show(row[key]));
    if (key === "celo_rating") {
      if (row.celo_rating == null) return h("td.rating.muted", "No battles");
      const margin = (row.celo_high - row.celo_low) / 2;
      return h(
        "td.rating",
        h(
          "div",
          h("strong", format.rating(row.celo_rating)),
          h("small.muted", margin > 0 ? `±${format.rating(margin)}` : "anchor"),
          interval(row.celo_low, row.celo_rating, row.celo_high, place, format.rating),
        ),
      );
    }
    const isOwn = me.admin || me.developer_uid === row.developer_uid;
    const notes = [
      row.developer_uid,
      row.model_size,
      `best\u00a0of\u00a0${row.best_of}`,
      hasGroups && row.group && `group ${row.group}`,
    ];
    return h(
      "td.model",
      isOwn
        ? h("a", { href: submissionPage(row.submission_id) }, row.display_name)
        : h("span", row.display_name),
      row.submission_id === ratings.champion && h("span.badge.champion", "champion"),
      h("small.muted", notes.filter(Boolean).join(" · ")),
    );
  }

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const rows = ratings.rows.filter((row) => {
      const text = [row.display_name, row.submission_id, row.model_repo, row.developer_uid]
        .join(" ")
        .toLowerCase();
      return words.every((word) => text.includes(word)) && [row.status, ""].includes(status.value);
    });
    matchups.show(rows.filter((row) => row.celo_rating != null));
    if (view.column) rows.sort(by(view.column.key, view.sign));
    const body = rows.slice(0, view.limit).map((row) =>
      h(
        "tr",
        COLUMNS.map((column) => cell(row, column)),
      ),
    );
    fill(table, h("thead", h("tr", COLUMNS.map(header))), h("tbody", body));
    const showMore = () => {
      view.limit += ROWS_AT_ONCE;
      draw();
    };
    fill(
      more,
      rows.length === 0 && h("p.muted", "No model matches."),
      rows.length > view.limit && h("button", { onclick: showMore }, "Show more"),
    );
  }

  draw();
  const notes = [
    rated.length > 0 &&
      `${format.sentence(ratings.anchor)}, and 400 points are odds of ten to one.`,
    hasGroups && "No battles link the groups, so ratings compare only within one.",
    "Latency is the median of the stress check.",
    ratings.champion
      ? `The champion is ${ratings.champion}, because ${ratings.champion_reason}.`
      : `There is no champion, because ${ratings.champion_reason.replaceAll("`", "")}.`,
  ];
  return [
    h(
      "section.card.flush",
      h("div.filters", search, status),
      h("div.scrolls", table),
      more,
      h("p.footnote.muted", notes.filter(Boolean).join(" ")),
    ),
    matchups.element,
  ];
}

/** What has not been measured comes last in both directions. */
const by =
  (key, sign) =>
  ({ [key]: a }, { [key]: b }) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return sign * (typeof a === "string" ? a.localeCompare(b) : a - b);
  };

async function download(choice) {
  const response = await send(`/ratings.csv?${new URLSearchParams(choice)}`);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: `tiltyard-${choice.board}.csv` }).click();
  URL.revokeObjectURL(href);
}
