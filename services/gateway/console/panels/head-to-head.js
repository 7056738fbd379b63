// How the best few models have done against each other.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { card, refusal } from "../parts.js";

const MODELS_MAX = 8;
const TYPING_PAUSE_MS = 150;

export function headToHead(choice) {
  const element = h("div");
  let [shown, timer] = ["", null];

  function show(rated) {
    const rows = rated.slice(0, MODELS_MAX);
    const models = rows.map((row) => row.submission_id).join(",");
    if (models === shown) return;
    shown = models;
    clearTimeout(timer);
    if (rows.length < 2) return void fill(element);
    timer = setTimeout(async () => {
      const content = await get(
        `/ratings/head-to-head?${new URLSearchParams({ ...choice, models })}`,
      ).then(
        ({ matchups }) => table(rows, matchups),
        (error) => refusal("The table cannot be shown", error),
      );
      if (models === shown) fill(element, card("Head to head", content));
    }, TYPING_PAUSE_MS);
  }
  return { element, show };
}

function table(rows, matchups) {
  const results = new Map();
  for (const { model_a, model_b, wins_a, wins_b, ties } of matchups) {
    results.set(`${model_a} ${model_b}`, [wins_a, wins_b, ties]);
    results.set(`${model_b} ${model_a}`, [wins_b, wins_a, ties]);
  }
  const cell = (row, other) => {
    if (row === other) return h("td.self");
    const [wins, losses, ties] = results.get(`${row.submission_id} ${other.submission_id}`) ?? [
      0, 0, 0,
    ];
    const battles = wins + losses + ties;
    if (battles === 0) return h("td.muted", { title: "They have not met" }, "–");
    const share = (wins + ties / 2) / battles;
    const title = `Against ${other.display_name}: ${wins} won, ${losses} lost, ${ties} tied`;
    return h(
      `td.${share < 0.5 ? "behind" : "ahead"}`,
      { title, "--lead": Math.abs(2 * share - 1) },
      h("strong", format.percent(share)),
      h("small", `of ${format.count(battles)}`),
    );
  };
  const letter = (index) => h("span.letter", String.fromCharCode("A".charCodeAt(0) + index));
  return [
    h(
      "p.muted",
      "How often the model of the row beat the model of the column. A tie counts as half.",
    ),
    h(
      "div.scrolls",
      h(
        "table.matchups",
        h(
          "thead",
          h(
            "tr",
            h("td"),
            rows.map((row, index) =>
              h("th", { scope: "col", title: row.display_name }, letter(index)),
            ),
          ),
        ),
        h(
          "tbody",
          rows.map((row, index) =>
            h(
              "tr",
              h("th", { scope: "row" }, letter(index), row.display_name),
              rows.map((other) => cell(row, other)),
            ),
          ),
        ),
      ),
    ),
  ];
}
