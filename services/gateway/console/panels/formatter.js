// The fields of a formatter: a preset, whose templates can be changed.

import { h } from "../dom.js";
import { field, fold, options } from "../parts.js";

const TEMPLATES = {
  memory_template: "Memory",
  prompt_template: "Example prompt",
  bot_template: "Bot's turn",
  user_template: "User's turn",
  response_template: "Response",
};
const NAMES = {
  pygmalion: "Pygmalion",
  vicuna: "Vicuna",
  chatml: "ChatML",
  llama3: "Llama 3",
  empty: "Plain text",
  chat_template: "The model's own chat template",
};
const AUTOMATIC = "automatic";
const CUSTOM = "custom";

// A line break at the end of a template matters and cannot be seen, so each is written as \n.
const ESCAPES = { "\n": "n", "\r": "r", "\t": "t", "\\": "\\" };
const escape = (text) => text.replace(/[\n\r\t\\]/g, (character) => `\\${ESCAPES[character]}`);
const unescape = (text) =>
  text.replace(/\\([nrt\\])/g, (_, letter) =>
    Object.keys(ESCAPES).find((key) => ESCAPES[key] === letter),
  );

export function formatterFields(label, presets, earlier) {
  const names = [
    [AUTOMATIC, "Automatic: its own template, or else Pygmalion"],
    ...Object.keys(presets).map((name) => [name, NAMES[name] ?? name]),
    [CUSTOM, "Custom"],
  ];
  const preset = h(
    "select",
    { onchange: () => preset.value !== CUSTOM && set({ preset: preset.value }) },
    options(names),
  );
  const oninput = () => (preset.value = CUSTOM);
  const inputs = Object.keys(TEMPLATES).map((name) => [
    name,
    h("input.code", { oninput, spellcheck: "false" }),
  ]);
  const whole = h("input", { type: "checkbox", oninput });
  const templates = fold(
    "Templates",
    inputs.map(([name, input]) => field(TEMPLATES[name], input)),
    h("label.check", whole, "Drop whole messages when the chat is too long"),
    h("small.muted", "\\n is a line break, and \\\\ a backslash."),
  );

  function set(given) {
    if ((given.preset ?? given.bot_template ?? AUTOMATIC) === AUTOMATIC) {
      show(presets.pygmalion);
      [preset.value, templates.hidden] = [AUTOMATIC, true];
      return;
    }
    const formatter = given.preset
      ? {
          ...presets[given.preset],
          truncate_by_message:
            given.truncate_by_message ?? presets[given.preset].truncate_by_message,
        }
      : given;
    const isSame = (known) =>
      [...Object.keys(TEMPLATES), "truncate_by_message"].every(
        (name) => known[name] === formatter[name],
      );
    preset.value =
      given.preset ?? Object.keys(presets).find((name) => isSame(presets[name])) ?? CUSTOM;
    show(formatter);
  }

  function show(formatter) {
    for (const [name, input] of inputs) input.value = escape(formatter[name] ?? "");
    whole.checked = formatter.truncate_by_message;
    templates.hidden = formatter.bot_template == null;
  }

  function value() {
    if (preset.value === AUTOMATIC) return undefined;
    const written = inputs.map(([name, input]) => [name, unescape(input.value)]);
    const chosen = preset.value === CUSTOM ? Object.fromEntries(written) : { preset: preset.value };
    return { ...chosen, truncate_by_message: whole.checked };
  }

  preset.addEventListener(
    "change",
    () => preset.value === CUSTOM && Object.assign(templates, { hidden: false, open: true }),
  );
  set(earlier ?? {});
  return { element: [field(label, preset), templates], value };
}
