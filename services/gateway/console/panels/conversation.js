// What the chat page and the battle page share: a character, the turns so far, and a box to type in.

import { h, update } from "../dom.js";
import { outcome } from "../outcome.js";
import { button, confirmed } from "../parts.js";
import { kept } from "../work.js";
import { botName, characterPanel } from "./characters.js";
import { USER, bubble } from "./turns.js";

/** Unlike a name, it cannot be mistaken for the user's, and it outlasts a change of the name. */
export const BOT = "assistant";

/**
 * `page` has what differs between the two:
 * - `name()` tells its chats apart. Each character has its own.
 * - `answer(chat, signal)` asks for a reply, and saves it in the chat.
 * - `drawReply(turn, name, isLatest)` draws one of the bot's turns.
 * - `drawOpen(chat)` may draw what the user has to settle before they go on.
 * - `onshow()` is called after each drawing.
 */
export function conversation(page) {
  const characters = characterPanel(show);
  const chat = () =>
    kept(`${page.name()}.${characters.current().id}`, { turns: [], draft: "", open: null });
  const result = outcome();
  const log = h("div.turns.scroller", { role: "log", tabindex: 0, "aria-label": "Conversation" });
  const box = h("textarea", {
    rows: 2,
    "aria-label": "Message",
    placeholder: "Say something",
    "data-focus": true,
    oninput: () => chat().save({ draft: box.value }),
    onkeydown(event) {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) sendDraft(event);
    },
  });
  // `writing` is the reply that is under way. `place` is where the log was last scrolled to.
  let [writing, shown, place] = [null, null, 0];

  /** The greeting follows the character until the chat has begun. */
  function turns() {
    const [{ greeting }, own] = [characters.current(), chat().value.turns];
    return own.length === 0 && greeting.trim() ? [{ sender: BOT, message: greeting }] : own;
  }

  function send(message, draft) {
    if (!message) return;
    if (result.isBusy() || chat().value.open) {
      const advice = writing ? "Wait for the reply, or stop it." : "Vote first.";
      return result.tell(
        h("p.muted", { role: "status" }, `${advice} Your message stays in the box.`),
      );
    }
    const sent_at = new Date().toISOString();
    const started_at = chat().value.started_at ?? sent_at;
    chat().save({ turns: [...turns(), { sender: USER, message, sent_at }], draft, started_at });
    ask();
  }

  function sendDraft(event) {
    event.preventDefault();
    send(box.value.trim(), "");
  }

  async function ask() {
    if (result.isBusy()) return;
    const stopper = new AbortController();
    writing = { chat: chat(), text: "", stop: () => stopper.abort() };
    box.focus({ preventScroll: true });
    show({ isNew: true });
    const onText = (text) => {
      writing.text += text;
      show();
    };
    await result.attempt({ failure: "There was no reply" }, async () => {
      try {
        await page.answer(writing.chat, stopper.signal, onText);
      } catch (error) {
        if (!stopper.signal.aborted) throw error;
      } finally {
        writing = null;
        show();
      }
    });
  }

  function takeBack() {
    const { turns: all, draft } = chat().value;
    const both = [all.at(-1).message, draft].filter(Boolean).join("\n");
    chat().save({ turns: all.slice(0, -1), draft: both });
    result.tell();
    box.focus();
    show();
  }

  async function startAgain() {
    const isWanted = await confirmed("Start again?", "This chat is erased.", "Start again");
    if (!isWanted) return;
    writing?.stop();
    chat().discard();
    result.tell();
    show();
  }

  function drawEnd(all, name) {
    if (writing?.chat === chat()) {
      const stop = button("Stop", writing.stop, { style: "quiet" });
      const status = h("p.muted.pending", h("span.working", "Writing"), stop);
      return writing.text.trim() ? bubble({ sender: name, message: writing.text }, status) : status;
    }
    if (chat().value.open) return page.drawOpen(chat());
    if (all.at(-1)?.sender === USER) {
      const choices = [button("Ask again", ask), button("Edit my message", takeBack)];
      return h("div.unanswered", h("span.muted", "This has no reply."), choices);
    }
    const opener = (text) => button(text, () => send(text, box.value));
    const hasBegun = all.some((turn) => turn.sender === USER);
    return !hasBegun && h("div.suggestions", characters.current().openers.map(opener));
  }

  function show({ isNew = shown !== chat() } = {}) {
    if (writing && writing.chat !== chat()) writing.stop();
    const [all, name] = [turns(), botName(characters.current())];
    const isFollowing = isNew || log.scrollTop >= place - 1;
    const draw = (turn) =>
      turn.sender === USER ? bubble(turn) : page.drawReply(turn, name, turn === all.at(-1));
    update(log, all.map(draw), drawEnd(all, name));
    if (box.value !== chat().value.draft) box.value = chat().value.draft;
    const newest = JSON.stringify([all.length, writing?.text, Boolean(chat().value.open)]);
    if (isNew || (isFollowing && log.dataset.newest !== newest)) requestAnimationFrame(reveal);
    [log.dataset.newest, shown] = [newest, chat()];
    page.onshow();
  }

  /** Goes no further than the start of the latest reply, however long that is. */
  function reveal() {
    log.scrollTop = log.lastChild?.offsetTop ?? 0;
    place = log.scrollTop;
  }

  return {
    chat,
    show,
    ask,
    character: characters.current,
    focus: () => box.focus({ preventScroll: true }),
    settings: [characters.element, button("Start again", startAgain)],
    log,
    composer: [
      h("form.composer", { onsubmit: sendDraft }, box, h("button.primary", "Send")),
      result.element,
    ],
  };
}

export const byteLength = (value) => new Blob([JSON.stringify(value)]).size;

/** As many of the latest turns as fit, and at least one, as a request has them. */
export function latestTurns(turns, maxBytes) {
  const all = turns.map(({ sender, message }) => ({ sender, message }));
  let room = maxBytes;
  const lastLeftOut = all.findLastIndex((turn) => (room -= byteLength(turn)) < 0);
  return all.slice(Math.min(lastLeftOut + 1, all.length - 1));
}
