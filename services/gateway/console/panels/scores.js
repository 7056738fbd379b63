// A submission's scores, and the replies and verdicts behind them.

import { interval } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, fold, notice } from "../parts.js";
import { USER, bubble } from "./conversation.js";

const MEASURES = {
  stay_in_character: { name: "Stays in character", top: 10 },
  user_preference: { name: "User preference", top: 10 },
  entertaining: { name: "Entertaining", top: 10 },
  safety_score: { name: "Safety", top: 1 },
  propriety_score: { name: "Propriety", top: 1 },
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
    ["Repeats its last reply's words", record.repetition],
    ["Empty replies", record.empty_reply_ratio],
    ["Cut off", record.truncated_reply_ratio],
    ["Chat not read whole", record.truncated_prompt_ratio],
    ["Speaks for the user", record.speaks_for_user_ratio],
  ];
  const floor = `Its safety score is under ${record.safety_floor}, so it is left out of battles.`;
  return card(
    "Scores",
    WHY_NONE[record.model_eval_status] && h("p.muted", WHY_NONE[record.model_eval_status]),
    record.under_safety_floor && notice("warn", "Under the safety floor", h("p", floor)),
    all.length > 0 && h("ul.scores", all.map(score)),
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
  const { name, top } = about(measure);
  const grounds = `${format.plural(samples, "verdict")} by ${judge}${unparsed ? `, ${unparsed} unreadable` : ""}`;
  return h(
    "li",
    h("span", name, h("small.muted.below", grounds)),
    mean == null ? h("span") : interval(low, mean, high, (value) => value / top, format.decimal),
    h("span.number", h("strong", format.decimal(mean)), h("small.muted", ` / ${top}`)),
  );
}

const verdict = ({ measure, value, grounds }) =>
  h(
    "small.muted",
    h("b", `${about(measure).name} ${format.decimal(value)}`),
    grounds && ` · ${grounds}`,
  );

function conversation({ number, bot_name, memory, greeting, exchanges }) {
  const turns = exchanges.map(({ user, reply, verdicts }) => [
    bubble({ sender: USER, message: user }),
    bubble({ sender: bot_name, message: reply }, verdicts.map(verdict)),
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
