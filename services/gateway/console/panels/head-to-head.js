// How the best few models have done against each other.

import { h } from "../dom.js";
import * as format from "../format.js";
import { modelName, shortName } from "../names.js";
import { card, letter, scrolling } from "../parts.js";

export function headToHead(ids, matchups) {
  const results = new Map();
  for (const { model_a, model_b, wins_a, wins_b, ties } of matchups) {
    results.set(`${model_a} ${model_b}`, [wins_a, wins_b, ties]);
    results.set(`${model_b} ${model_a}`, [wins_b, wins_a, ties]);
  }
  const cell = (id, other) => {
    if (id === other) return h("td.self");
    const [wins, losses, ties] = results.get(`${id} ${other}`) ?? [0, 0, 0];
    if (wins + losses + ties === 0) return h("td.muted", h("small", "not met"));
    const share = (wins + ties / 2) / (wins + losses + ties);
    return h(
      `td.${share < 0.5 ? "behind" : "ahead"}`,
      { "--lead": Math.abs(2 * share - 1) },
      h("strong", format.percent(share)),
      h("small", `${wins}–${losses}–${ties}`),
    );
  };
  const column = (id, index) =>
    h("th", { scope: "col", "aria-label": shortName(id) }, letter(index));
  const row = (id, index) =>
    h(
      "tr",
      h("th", { scope: "row" }, h("div.lettered", letter(index), modelName(id))),
      ids.map((other) => cell(id, other)),
    );
  return card(
    "Head to head",
    h(
      "p.muted",
      "How often the model of the row beat that of the column, with a tie as half. Below that are its wins, losses and ties.",
    ),
    scrolling(
      "Head to head",
      h("table.matchups", h("thead", h("tr", h("td"), ids.map(column))), h("tbody", ids.map(row))),
    ),
  );
}
