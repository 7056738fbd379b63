import { download, get } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { field, options } from "../forms.js";
import { keepCurrent, patiently, refreshPage } from "../live.js";
import { differences, learnNames, shortName } from "../names.js";
import { outcome } from "../outcome.js";
import { headToHead } from "../panels/head-to-head.js";
import { BATTLES_NEEDED, isRated, sorted, standings } from "../panels/standings.js";
import { tradeoff } from "../panels/tradeoff.js";
import { button, empty, heading, linkButton, notice, said, scrolling, standing } from "../parts.js";
import { kept } from "../work.js";

const ROWS_AT_ONCE = 100;
/** So many of the best are plotted, and shown head to head. */
const COMPARED_MAX = 8;

export default async function leaderboard({ me, query }) {
  const judge = query.get("judge") ?? "";
  const asked = judge ? "judged" : (query.get("board") ?? (await patiently(firstBoard)));
  const kind = asked === "judged" ? asked : "human";
  const view = kept("leaderboard", { words: "", status: "", column: null, sign: 1 });
  const [top, table, charts, result] = [h("div.stack"), h("div"), h("div.stack"), outcome()];
  const search = h("input", {
    type: "search",
    placeholder: "Filter by name or setting",
    "aria-label": "Filter",
    value: view.value.words,
    oninput: () => look({ words: search.value }),
  });
  const status = h("select", {
    "aria-label": "Status",
    onchange: () => look({ status: status.value }),
  });
  const body = h("section.card.flush", h("div.filters", search, status), table);
  let [board, limit] = [null, ROWS_AT_ONCE];

  // By name, since another judge may come to count.
  const onBoard = (more) => new URLSearchParams({ board: kind, judge: board.judge ?? "", ...more });

  function filtered() {
    const words = view.value.words.toLowerCase().split(/\s+/);
    return board.rows.filter((row) => {
      const id = row.submission_id;
      const text = [shortName(id), differences(id, Infinity), id, row.model_repo, row.developer_uid]
        .join(" ")
        .toLowerCase();
      return (
        words.every((word) => text.includes(word)) &&
        [standing(row)[0], ""].includes(view.value.status)
      );
    });
  }

  function look(changes) {
    view.save(changes);
    draw();
    refreshPage();
  }

  function showMore() {
    limit += ROWS_AT_ONCE;
    draw();
  }

  function exportCsv() {
    const models = sorted(filtered(), view.value).map((row) => row.submission_id);
    const save = () =>
      download(`/ratings.csv?${onBoard()}`, `tiltyard-${kind}.csv`, { body: { models } });
    result.attempt({ failure: "Nothing was exported" }, save);
  }

  function draw() {
    const rows = sorted(filtered(), view.value);
    const statuses = new Set(
      [...board.rows.map((row) => standing(row)[0]), view.value.status].filter(Boolean),
    );
    const choices = [
      ["", "Any status"],
      ...[...statuses].map((one) => [one, format.sentence(one)]),
    ];
    update(status, options(choices)).value = view.value.status;
    update(
      top,
      introduction(board, kind, me, button("Export CSV", exportCsv, { isOn: rows.length > 0 })),
    );
    body.hidden = board.rows.length === 0;
    update(
      table,
      scrolling(
        "Standings",
        standings(rows.slice(0, limit), { board, me, order: view.value, onsort: look }),
      ),
      rows.length === 0 && h("p.more.muted", "No model matches."),
      rows.length > limit && h("div.more", button("Show more", showMore)),
      footnote(board),
    );
  }

  await keepCurrent(async () => {
    const latest = await get(`/ratings?${new URLSearchParams({ board: kind, judge })}`);
    await learnNames(latest.rows.map((row) => row.submission_id));
    board = latest;
    draw();
    const best = filtered().filter(isRated).slice(0, COMPARED_MAX);
    const models = best.map((row) => row.submission_id);
    const met = best.length > 1 && (await get(`/ratings/head-to-head?${onBoard({ models })}`));
    update(charts, met && [tradeoff(best), headToHead(models, met.matchups)]);
  });
  return [top, result.element, body, charts];
}

/** That of people, unless only a judge has voted. */
async function firstBoard() {
  const hasVotes = async (board) => (await get(`/ratings?board=${board}`)).votes > 0;
  return !(await hasVotes("human")) && (await hasVotes("judged")) ? "judged" : "human";
}

function introduction(board, kind, me, exporter) {
  const tab = (name, text) =>
    h("a", { href: `?board=${name}`, "aria-current": kind === name && "page" }, text);
  const source =
    kind === "human"
      ? format.plural(board.votes, "blind vote")
      : `${format.plural(board.votes, "verdict")} by ${board.judge ?? "a judge"}`;
  const segments = h("div.segments", tab("human", "People"), tab("judged", "Judges"));
  const top = heading(
    "Leaderboard",
    `Ratings from ${source}, with 95% intervals.`,
    segments,
    exporter,
  );
  if (board.rows.length === 0) {
    const advice = "Deploy two models and vote on their battles, and their ratings appear here.";
    const submit = me.developer_uid && linkButton("Submit a model", "/console/submit", "primary");
    return [top, empty("No models yet", advice, submit)];
  }
  return [
    top,
    judgePicker(board),
    board.judge && agreement(board),
    board.votes === 0 && noVotes(kind, me),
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
  const hint = "Only the judge that counts can make a champion or retire a model.";
  return field(h("select", { onchange }, options(all)), hint, "Judge");
}

function agreement({ agreement: figure, agreement_summary: summary }) {
  const title = figure
    ? `This judge agrees with people on ${format.percent(figure.agreement)} of their votes`
    : "It is not known how far this judge agrees with people";
  return notice(
    "plain",
    title,
    said(summary ?? "That shows here once people have voted on some battles."),
  );
}

function noVotes(kind, me) {
  const mayVote = me.developer_uid || me.public.includes("voting");
  const battle = mayVote ? h("a", { href: "/console/battle" }, "a battle") : "a battle";
  const advice =
    kind === "human"
      ? ["A model gets a rating with the first vote on ", battle, " of its own."]
      : [
          "An admin can have a judge decide battles, with the command ",
          h("code", "tiltyard arena run"),
          ".",
        ];
  return notice("plain", "Nothing is rated yet", h("p", advice));
}

function footnote({ rows, anchor, champion, champion_reason }) {
  const notes = [
    rows.some(isRated) &&
      `${anchor}, and 400 points are odds of ten to one. A rating says little before ${BATTLES_NEEDED} battles.`,
    rows.some((row) => row.group > 1) &&
      "No battles link the groups, so ratings compare only within one.",
    "Wins count a tie as half. Thumbs are given to whole chats by a model's own developer. Length is the mean characters of a reply, and latency the median of the stress check. Safety is out of 1.",
    champion
      ? `The champion is ${champion}, because ${champion_reason}`
      : `There is no champion, because ${champion_reason}`,
  ];
  return h("div.footnote.muted", notes.filter(Boolean).map(said));
}
