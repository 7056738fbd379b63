// No key votes by itself, since people type their next message and scroll while they read.

import { post } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { keepCurrent } from "../live.js";
import { learnNames, modelName } from "../names.js";
import { outcome } from "../outcome.js";
import { persona } from "../panels/characters.js";
import { BOT, byteLength, conversation, latestTurns } from "../panels/conversation.js";
import { bubble, spoken } from "../panels/turns.js";
import { button, heading } from "../parts.js";
import { kept } from "../work.js";

const CHOICES = { a: "A is better", tie: "It's a tie", b: "B is better" };
/** Of a battle's 64 KiB, and of a guest's 16 KiB. */
const CHAT_MAX_BYTES = { user: 62_000, guest: 15_000 };

export default async function battle({ me }) {
  const tally = kept("battle", { votes: 0 });
  const [choices, count, result] = [h("div.choices"), h("small.muted"), outcome()];
  const talk = conversation({
    name: () => "battle",
    answer,
    drawReply: (turn, sender, isLatest) =>
      isLatest && turn.battle ? decided(turn.battle) : bubble({ ...turn, sender }),
    drawOpen,
    onshow,
  });

  /** Both replies come whole, since the pace of a stream would tell the models apart. */
  async function answer(chat, signal) {
    const who = persona(talk.character());
    const most = CHAT_MAX_BYTES[me.developer_uid ? "user" : "guest"];
    // Of a card's lore, the chat brings in only a part.
    const forCharacter = Math.min(
      byteLength(who),
      byteLength({ ...talk.character(), card: null }) + most / 4,
    );
    const chat_history = latestTurns(chat.value.turns, most - forCharacter);
    result.tell();
    const played = await post("/battles", { ...who, chat_history }, { signal });
    const isCut = played.conversation_cut || chat_history.length < chat.value.turns.length;
    chat.save({ open: { ...played, isCut } });
  }

  /** The choice is kept before it is sent, so that a reload too finds out what became of it. */
  async function vote(chat, winner) {
    if (result.isBusy()) return;
    const [played, wasInDoubt] = [{ ...chat.value.open, winner }, chat.value.open.winner != null];
    const isStillOpen = () => chat.value.open?.battle_id === played.battle_id;
    chat.save({ open: played });
    const words = { doing: "Voting", failure: "The vote was not counted", wasInDoubt };
    const error = await result.attempt(words, async () => {
      talk.show();
      const path = `/battles/${encodeURIComponent(played.battle_id)}/vote`;
      // Only this browser has the battle's id, so a vote that stands already is this one.
      const revealed = await result.deliver(path, { winner });
      await learnNames([revealed.model_a, revealed.model_b]).catch(() => {});
      if (!isStillOpen()) return;
      tally.save({ votes: tally.value.votes + 1 });
      goOn(chat, { ...played, ...revealed });
    });
    if (error && !error.isInDoubt && isStillOpen())
      chat.save({ open: { ...played, winner: null } });
    talk.show();
  }

  function goOn(chat, battle) {
    const message = battle.winner === "b" ? battle.reply_b : battle.reply_a;
    const earlier = chat.value.turns.map((turn) => ({ ...turn, battle: null }));
    chat.save({ open: null, turns: [...earlier, { sender: BOT, message, battle }] });
    talk.focus();
  }

  function drawOpen(chat) {
    const { open } = chat.value;
    const leave = (text, how) => {
      const onclick = () => {
        result.tell();
        how();
        talk.show();
      };
      return button(text, onclick, { style: "quiet", isOn: !result.isBusy() });
    };
    const askAgain = () => {
      chat.save({ open: null });
      talk.ask();
    };
    return h(
      "div.bout",
      sides(open),
      open.isCut &&
        h("small.muted", "The chat is long, so its start was left out for at least one model."),
      h(
        "div.skips",
        h("small.muted", "Vote below to go on, or without a vote:"),
        ["a", "b"].map((winner) =>
          leave(`Go on from ${winner.toUpperCase()}`, () =>
            goOn(chat, { ...open, winner, isInDoubt: open.winner != null }),
          ),
        ),
        leave("Get two new replies", askAgain),
      ),
    );
  }

  function onshow() {
    const chat = talk.chat();
    const { open } = chat.value;
    // A vote that may have been counted can be sent again, but not changed.
    const choice = ([winner, text]) =>
      button(text, () => vote(chat, winner), {
        isOn: open != null && (open.winner ?? winner) === winner,
      });
    update(choices, Object.entries(CHOICES).map(choice));
    update(count, tally.value.votes > 0 && `${format.plural(tally.value.votes, "vote")} so far`);
  }

  await keepCurrent(async () => {
    const latest = talk.chat().value.turns.at(-1)?.battle;
    await learnNames([latest?.model_a, latest?.model_b]);
    talk.show();
  });
  const unconfirmed = talk.chat().value.open?.winner;
  if (unconfirmed) vote(talk.chat(), unconfirmed);
  return [
    heading(
      "Battle",
      "Two models answer. Pick the better reply, and then you see who wrote which.",
    ),
    h(
      "div.columns.talk",
      h("section.card", talk.settings, count),
      h("section.card", talk.log, choices, talk.composer, result.element),
    ),
  ];
}

function decided(battle) {
  const without = battle.isInDoubt
    ? "It is not known whether your vote was counted."
    : "You did not vote.";
  const vote = battle.model_a ? "Your vote is counted." : without;
  const text = `${vote} The chat goes on from ${battle.winner === "b" ? "B" : "A"}.`;
  return h("div.bout", sides(battle, battle.winner), h("p.muted.verdict", text));
}

function sides(battle, winner) {
  const unknown = winner ? "Hidden" : "Hidden until you vote";
  const side = (letter) => {
    const model = battle[`model_${letter}`];
    const cuts = format.cuts(battle[`dropped_${letter}`], battle[`hit_limit_${letter}`]);
    return h(
      winner === letter ? "div.side.won" : "div.side",
      h(
        "div.author",
        h("span.letter", letter.toUpperCase()),
        model ? modelName(model) : h("span.muted", unknown),
      ),
      spoken(battle[`reply_${letter}`]),
      cuts.map((cut) => h("small.muted", cut)),
    );
  };
  return h("div.sides", side("a"), side("b"));
}
