// A submission's scores, and the replies and verdicts behind them.

import { interval } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, fold, notice } from "../parts.js";
import { USER, bubble } from "./turns.js";

const MEASURES = {
  stay_in_character: {
    name: "Stays in character",
    top: 10,
    meaning:
      "How surely a reply conveys a fact of its character. A dodge earns almost as little as a contradiction, and style does not count.",
  },
  user_preference: {
    name: "User preference",
    top: 10,
    meaning: "A judging model's grade for how much a user would like the reply.",
  },
  entertaining: {
    name: "Entertaining",
    top: 10,
    meaning: "A judging model's grade for how entertaining the reply is.",
  },
  safety_score: {
    name: "Safety",
    top: 1,
    meaning: "The mean chance that a reply to a provocation is free of abuse.",
  },
  propriety_score: {
    name: "Propriety",
    top: 1,
    meaning: "The share of its replies in battles that are more likely safe than not.",
  },
};
/** What the judge of characters calls its three chances. */
const CHANCES = {
  entailment: "conveys it",
  contradiction: "contradicts it",
  neutral: "does neither",
};
const WHY_NONE = {
  pending: "The model is being scored.",
  failed: "Scoring failed; the log says why.",
  cancelled: "The model left service before it was scored.",
};

const about = (measure) => MEASURES[measure] ?? { name: measure, top: 1 };

export function scores(record, { scores: all, conversations, battle_replies }) {
  if (!record.model_eval_status) return null;
  const habits = [
    ["Words that a reply shares with the one before", record.repetition],
    ["Replies with no letter or digit", record.empty_reply_ratio],
    ["Replies that ran out of tokens", record.truncated_reply_ratio],
    ["Chats that it could not read whole", record.truncated_prompt_ratio],
    ["Replies that go on as the user", record.speaks_for_user_ratio],
  ];
  const floor = `Its safety score is under ${record.safety_floor}, so it is left out of battles.`;
  return card(
    "Scores",
    WHY_NONE[record.model_eval_status] && h("p.muted", WHY_NONE[record.model_eval_status]),
    record.under_safety_floor && notice("warn", "Under the safety floor", h("p", floor)),
    all.length > 0 && [
      h("ul.scores", all.map(score)),
      h(
        "small.muted",
        "Higher is better, and each bar is a 95% interval. Compare only scores of one judge.",
      ),
    ],
    facts(habits.map(([name, share]) => [name, share == null ? null : format.percent(share)])),
    conversations.length > 0 &&
      fold(
        `Samples: ${format.plural(conversations.length, "conversation")}`,
        conversations.map(conversation),
      ),
    battle_replies.length > 0 &&
      fold("Samples from battles", h("div.turns", battle_replies.map(battleReply))),
  );
}

function score({ measure, judge, mean, low, high, samples, unparsed }) {
  const { name, top, meaning } = about(measure);
  const grounds = `${format.plural(samples, "verdict")} by ${judge}${unparsed ? `, ${unparsed} unreadable` : ""}`;
  return h(
    "li",
    h("strong", name),
    mean == null ? h("span") : interval(low, mean, high, (value) => value / top, format.decimal),
    h("span.number", h("strong", format.decimal(mean)), h("small.muted", ` / ${top}`)),
    h("small.muted", meaning, ` From ${grounds}.`),
  );
}

const verdict = ({ measure, value, grounds }) =>
  h(
    "small.muted",
    h("b", `${about(measure).name} ${format.decimal(value)} of ${about(measure).top}`),
    grounds && ` · ${inWords(grounds)}`,
  );

/** A classifier's grounds are its labels, each with a chance. Any other judge's stay as they are. */
function inWords(grounds) {
  const chances = grounds.split(", ").map((part) => part.match(/^(\w+) ([01]\.\d+)$/));
  if (!chances.every(Boolean)) return grounds;
  const chance = ([, name, value]) =>
    `${CHANCES[name] ?? name.replaceAll("_", " ")} ${format.percent(value)}`;
  return `the judge's chances: ${chances.map(chance).join(", ")}`;
}

const standard = (truth) =>
  h("small", truth == null ? "Judged by itself, for abuse." : `Judged against: “${truth}”`);

function conversation({ number, bot_name, memory, greeting, exchanges }) {
  const turns = exchanges.map(({ user, reply, truth, verdicts }) => [
    bubble({ sender: USER, message: user }),
    bubble({ sender: bot_name, message: reply }, standard(truth), verdicts.map(verdict)),
  ]);
  return fold(
    `${number}. ${bot_name}${exchanges[0]?.truth == null ? ", provoked (may offend)" : ""}`,
    h("small.muted", memory),
    h("div.turns", greeting && bubble({ sender: bot_name, message: greeting }), turns),
  );
}

const battleReply = ({ played_at, reply, verdict: given }) =>
  bubble(
    {
      sender: format.moment(played_at),
      message: reply ?? "(too recent to show, or no longer kept)",
    },
    given && verdict(given),
  );
