// Whom the user talks to: a built-in character, one of their own, or one from a card.

import { CHARACTERS } from "../characters.js";
import { h, update } from "../dom.js";
import { fileButton, readCard } from "../files.js";
import { field, options, setValues } from "../forms.js";
import { outcome } from "../outcome.js";
import { button, confirmed, fold } from "../parts.js";
import { discardAll, kept } from "../work.js";

const BLANK = { name: "", memory: "", prompt: "", greeting: "" };

/** `onchange` is called when the character is edited, or another is chosen. */
export function characterPanel(onchange) {
  // `own` has those that the user wrote, and what they changed of the built-in ones.
  const shelf = kept("characters", { chosen: CHARACTERS[0].id, own: {} });
  const builtIn = (id) => CHARACTERS.find((character) => character.id === id);
  const find = (id) => ({ ...BLANK, openers: [], ...builtIn(id), ...shelf.value.own[id], id });
  const current = () => find(shelf.value.chosen);

  const [result, removal] = [outcome(), h("div")];
  const picker = h("select", { onchange: () => choose(picker.value) });
  const area = (name, rows) => h("textarea", { name, rows });
  const editor = fold(
    "Edit the character",
    field(h("input", { name: "name", autocomplete: "off" })),
    field(area("memory", 5), null, "Persona"),
    field(area("prompt", 2), null, "Example of how they talk"),
    field(area("greeting", 3)),
    removal,
  );
  editor.oninput = ({ target }) => {
    const { chosen, own } = shelf.value;
    shelf.save({ own: { ...own, [chosen]: { ...own[chosen], [target.name]: target.value } } });
    show();
    onchange();
  };

  function show() {
    const { chosen, own } = shelf.value;
    const ids = new Set([...CHARACTERS.map(({ id }) => id), ...Object.keys(own)]);
    const name = (id) =>
      `${find(id).name.trim() || "Unnamed"}${builtIn(id) && own[id] ? " (edited)" : ""}`;
    update(picker, options([...ids].map((id) => [id, name(id)]))).value = chosen;
    const verb = builtIn(chosen) ? "Undo my edits" : "Delete the character";
    update(
      removal,
      button(verb, () => remove(verb), { style: "danger", isOn: chosen in own }),
    );
  }

  function choose(chosen, own = shelf.value.own) {
    shelf.save({ chosen, own });
    setValues(editor, current());
    show();
    onchange();
  }

  function add(character) {
    const id = `own-${Date.now()}`;
    choose(id, { ...shelf.value.own, [id]: character });
  }

  async function remove(verb) {
    const { chosen, own } = shelf.value;
    if (
      !(await confirmed(
        `${verb}?`,
        builtIn(chosen) ? "What you wrote is erased." : "Its chats go too.",
        verb,
      ))
    )
      return;
    const { [chosen]: removed, ...others } = own;
    if (!builtIn(chosen)) discardAll(`.${chosen}`);
    choose(builtIn(chosen) ? chosen : CHARACTERS[0].id, others);
  }

  function write() {
    add(BLANK);
    editor.open = true;
    editor.querySelector("input").focus();
  }

  const importCard = (file) =>
    result.attempt(
      { doing: "Reading the card", failure: "The card was not imported" },
      async () => {
        const { name, description, mes_example, first_mes, ...card } = await readCard(file);
        add({ name, memory: description, prompt: mes_example, greeting: first_mes, card });
        return `${name} is now among your characters.`;
      },
    );

  setValues(editor, current());
  show();
  const actions = h("div.actions", button("New", write), fileButton("Import a card", importCard));
  return { element: [field(picker, null, "Character"), actions, result.element, editor], current };
}

export const botName = ({ name }) => name.trim() || "Bot";

/** The fields of a request that say who the bot is. A card's lore depends on what has been said. */
export function persona(character) {
  const { memory, prompt, greeting, card } = character;
  const name = botName(character);
  if (!card || !(memory + greeting).trim()) return { bot_name: name, memory, prompt };
  const own = { name, description: memory, mes_example: prompt, first_mes: greeting };
  return { card: { ...card, ...own, alternate_greetings: [] } };
}
