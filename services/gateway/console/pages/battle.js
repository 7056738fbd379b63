import { post } from "../api.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import {
  USER,
  bubble,
  characterFields,
  composer,
  spoken,
  thinking,
} from "../panels/conversation.js";
import { attempt, heading } from "../parts.js";

const CHOICES = [
  { winner: "a", label: "A is better", hint: "←", keys: ["arrowleft", "a", "1"] },
  { winner: "tie", label: "It's a tie", hint: "↓", keys: ["arrowdown", "t", "3"] },
  { winner: "b", label: "B is better", hint: "→", keys: ["arrowright", "b", "2"] },
];

export default function battle() {
  const [turns, arena, errors, tally] = [
    h("div.turns", { role: "log" }),
    h("div.stack"),
    h("div"),
    h("small.muted"),
  ];
  const [character, box] = [characterFields(restart), composer(say)];
  const buttons = CHOICES.map(({ winner, label, hint }) =>
    h("button", { onclick: () => vote(winner) }, label, h("kbd", { "aria-hidden": "true" }, hint)),
  );
  // `open` is the battle that waits for a vote.
  let [conversation, open, votes] = [null, null, 0];

  function restart() {
    conversation = character.begin();
    show();
  }

  function show(...stage) {
    open = null;
    fill(
      turns,
      conversation.chat_history.map((turn) => bubble(turn)),
    );
    fill(arena, stage);
    box.element.hidden = false;
    const said = conversation.chat_history.map((turn) => turn.message);
    box.suggest(character.openers().filter((opener) => !said.includes(opener)));
  }

  async function say(message) {
    const [ours, turn] = [conversation, { sender: USER, message }];
    show(thinking());
    turns.append(bubble(turn));
    box.suggest([]);
    let played = null;
    await attempt([box.button], errors, "No battle could be played", async () => {
      played = await post("/battles", { ...ours, chat_history: [...ours.chat_history, turn] });
    });
    if (ours !== conversation) return true;
    if (!played) {
      show();
      return false;
    }
    open = { ...played, turn };
    const cut = played.conversation_cut && h("p.muted", "A model did not read the whole chat.");
    fill(arena, sides(played), cut, h("div.choices", buttons));
    // Keys vote now, so the box must not take them.
    box.element.hidden = true;
    arena.scrollIntoView({ block: "nearest" });
    return true;
  }

  function vote(winner) {
    const played = open;
    if (!played || buttons[0].disabled) return;
    attempt(buttons, errors, "The vote was not counted", async () => {
      const result = await post(`/battles/${encodeURIComponent(played.battle_id)}/vote`, {
        winner,
      });
      fill(tally, `${format.plural((votes += result.counted), "vote")} so far`);
      if (played !== open) return;
      conversation.chat_history.push(played.turn);
      const verdict = result.counted
        ? "Your vote is counted."
        : "This battle had its vote already.";
      show(
        sides(played, result, winner),
        h(
          "p.muted.verdict",
          { role: "status" },
          `${verdict} The chat goes on from ${winner === "b" ? "B" : "A"}.`,
        ),
      );
      conversation.chat_history.push({
        sender: conversation.bot_name,
        message: winner === "b" ? played.reply_b : played.reply_a,
      });
      box.input.focus();
    });
  }

  document.addEventListener("keydown", (event) => {
    if (!open || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, textarea, select") && event.target !== box.input) return;
    const choice = CHOICES.find(({ keys }) => keys.includes(event.key.toLowerCase()));
    if (!choice) return;
    event.preventDefault();
    vote(choice.winner);
  });

  restart();
  const settings = h(
    "section.card",
    character.element,
    h("button", { onclick: restart }, "Start again"),
    tally,
  );
  return [
    heading(
      "Battle",
      "Two models answer. Pick the better reply, and then you see who wrote which.",
    ),
    h("div.columns.talk", settings, h("section.card", turns, arena, errors, box.element)),
  ];
}

function sides(played, result, winner) {
  const side = (letter) =>
    h(
      winner === letter ? "div.side.won" : "div.side",
      h(
        "div",
        h("span.letter", letter.toUpperCase()),
        result ? h("strong", result[`model_${letter}`]) : h("span.muted", "Hidden until you vote"),
      ),
      spoken(played[`reply_${letter}`]),
      format
        .cuts(result?.[`dropped_${letter}`], played[`hit_limit_${letter}`])
        .map((cut) => h("small.muted", cut)),
    );
  return h("div.sides", side("a"), side("b"));
}
