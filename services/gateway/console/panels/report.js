// What a finished experiment's report has besides its verdict.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, fold, scrolling } from "../parts.js";
import { setting } from "../wording.js";
import { contenderName } from "./race.js";
import { spoken } from "./turns.js";

export function report({ contenders }, { effects, settings, sides, wins, losses }) {
  const named = (label) =>
    contenderName(contenders.find((one) => one.label === label) ?? { label });
  const names = sides.map(named);
  const examples = (title, all) =>
    all.length > 0 &&
    card(
      title,
      all.map((one) => example(one, names)),
    );
  const own = ({ label, settings: all }) => [
    named(label),
    all.map(setting).join(", ") || "none of its own",
  ];
  return [
    effects.length > 0 && effectsCard(effects),
    examples("Where the leader won most clearly", wins),
    examples("Where the leader lost", losses),
    card("The settings that differ", facts(settings.map(own))),
  ];
}

function effectsCard(effects) {
  const head = [
    h("th", "Setting"),
    ["Mean win rate", "At equal length", "Contenders"].map((title) => h("th.number", title)),
  ];
  const row = (effect) => {
    const figures = [
      format.percent(effect.win_rate),
      format.percent(effect.length_controlled_win_rate),
      effect.contenders,
    ];
    return h(
      "tr",
      h("td", setting(effect)),
      figures.map((figure) => h("td.number", figure)),
    );
  };
  return card(
    "The effect of each varied setting",
    scrolling(
      "Effects",
      h("table.effects", h("thead", h("tr", head)), h("tbody", effects.map(row))),
    ),
    h("small.muted", "These are the means of the win rates above, and are no surer than those."),
  );
}

function example({ persona, earlier_turns, turns, truth, replies }, names) {
  const side = ({ text, note, reasons }, index) =>
    h(
      "div.side",
      h("strong.author", names[index]),
      spoken(text),
      h("small.muted", note),
      reasons != null && fold("The judge's reasons, when this reply was its A", spoken(reasons)),
    );
  return h(
    "article.example",
    persona && fold("The character", h("div.said", h("p", persona))),
    earlier_turns > 0 && h("small.muted", `After ${format.plural(earlier_turns, "earlier turn")}:`),
    turns.map(({ sender, message }) => h("div.said", h("p", h("b", `${sender}: `), message))),
    truth && h("small", `Judged against: “${truth}”`),
    h("div.sides", replies.map(side)),
  );
}
