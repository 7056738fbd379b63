// What the chat page and the battle page share: a character, the turns so far, and a box to type in.

import { CHARACTERS } from "../characters.js";
import { fill, h } from "../dom.js";
import { field, fold, options } from "../parts.js";

export const USER = "user";

/** `onchange` is called when the conversation has to begin again. */
export function characterFields(onchange) {
  const name = h("input", { onchange, maxlength: 64 });
  const [memory, greeting] = [4, 2].map((rows) => h("textarea", { rows, onchange }));
  const choice = h(
    "select",
    options(CHARACTERS.map((character, index) => [index, character.name])),
  );
  const load = () => {
    const character = CHARACTERS[choice.value];
    [name.value, memory.value, greeting.value] = [
      character.name,
      character.memory,
      character.greeting,
    ];
  };
  choice.addEventListener("change", () => {
    load();
    onchange();
  });
  load();
  // A turn is the user's if its sender is called that, so the bot cannot be.
  const botName = () => (["", USER].includes(name.value.trim()) ? "Bot" : name.value.trim());
  return {
    element: [
      field("Character", choice),
      fold(
        "Edit the character",
        field("Name", name),
        field("Persona", memory),
        field("Greeting", greeting),
      ),
    ],
    openers: () => CHARACTERS[choice.value].openers,
    begin: () => ({
      bot_name: botName(),
      memory: memory.value,
      chat_history: greeting.value ? [{ sender: botName(), message: greeting.value }] : [],
    }),
  };
}

export const spoken = (text) => (text ? h("p.said", text) : h("p.said.muted", "(an empty reply)"));

export const bubble = ({ sender, message }, ...more) =>
  h(
    sender === USER ? "div.turn.own" : "div.turn",
    h("small.muted", sender === USER ? "You" : sender),
    spoken(message),
    more,
  );

export const thinking = () => h("p.muted.thinking", { role: "status" }, "Writing");

/** `say` gets the message, and resolves to whether it was taken. If not, it stays in the box. */
export function composer(say) {
  const input = h("input", {
    "aria-label": "Message",
    placeholder: "Say something",
    autocomplete: "off",
    "data-focus": true,
  });
  const [button, suggestions] = [h("button.primary", "Send"), h("div.suggestions")];
  async function send(message) {
    if (!message.trim() || button.disabled) return;
    input.value = "";
    if (!(await say(message.trim()))) input.value ||= message;
  }
  const onsubmit = (event) => {
    event.preventDefault();
    send(input.value);
  };
  return {
    element: h("div.stack", suggestions, h("form.composer", { onsubmit }, input, button)),
    button,
    input,
    suggest: (messages) =>
      fill(
        suggestions,
        messages.map((text) => h("button", { onclick: () => send(text) }, text)),
      ),
  };
}
