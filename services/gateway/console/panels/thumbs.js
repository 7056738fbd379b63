// One thumb for a whole chat, which can be changed or taken back.

import { h, update } from "../dom.js";
import { outcome } from "../outcome.js";
import { button } from "../parts.js";
import { botName } from "./characters.js";
import { BOT, latestTurns } from "./conversation.js";

// Feedback may have 32 KiB, and is about the end of a chat.
const TURNS_MAX_BYTES = 24_000;
const MESSAGE_MAX_CHARS = 1500;
const NAME_MAX_CHARS = 128;

const clipped = (text, most) => [...text].slice(0, most).join("");

export function thumbs(talk, model) {
  const [row, result] = [h("div.thumbs"), outcome()];

  async function rate(chat, thumb) {
    const { turns, started_at, rated_as } = chat.value;
    // The name is part of what tells the platform that this is the same chat.
    const bot_name = rated_as ?? clipped(botName(talk.character()), NAME_MAX_CHARS);
    chat.save({ rated_as: bot_name });
    const path = `/feedback/${encodeURIComponent(model())}`;
    if (thumb == null) await result.deliver(`${path}/withdraw`, { bot_name, started_at });
    else {
      const answered = turns.slice(0, turns.findLastIndex(isReply) + 1);
      const short = answered.map((it) => ({
        ...it,
        message: clipped(it.message, MESSAGE_MAX_CHARS),
      }));
      const chat_history = latestTurns(short, TURNS_MAX_BYTES);
      await result.deliver(path, { thumbs_up: thumb, bot_name, started_at, chat_history });
    }
    chat.save({ thumb });
    show();
  }

  function show() {
    const chat = talk.chat();
    const choice = (text, value) => {
      const isChosen = chat.value.thumb === value;
      const onclick = () =>
        result.attempt({ failure: "Your thumb was not stored" }, () =>
          rate(chat, isChosen ? null : value),
        );
      const isOn = chat.value.turns.some(isReply);
      return button(text, onclick, { style: "quiet", isOn, "aria-pressed": String(isChosen) });
    };
    const caption = h("small.muted", "Rate this whole chat, or press again to take it back:");
    update(row, caption, choice("Thumbs up", true), choice("Thumbs down", false));
  }

  return { element: [row, result.element], show };
}

/** A greeting is none. */
const isReply = ({ sender, sent_at }) => sender === BOT && sent_at != null;
