// The fields of a formatter: a preset, whose templates can be changed.

import { h } from "../dom.js";
import { checkbox, escape, field, input, select, setValues, unescape } from "../forms.js";
import { fold } from "../parts.js";
import { FORMATS, label } from "../wording.js";

const TEMPLATES = ["memory", "prompt", "bot", "user", "response"].map((part) => `${part}_template`);
const WHOLE = "truncate_by_message";
const AUTOMATIC = "automatic";
const CUSTOM = "custom";

/** `name` is the formatter's in a spec. */
export function formatterFields(name, presets) {
  const hasTemplates = (preset) => presets[preset]?.bot_template != null;
  const templatesOf = (formatter) => ({
    ...Object.fromEntries(TEMPLATES.map((part) => [`${name}.${part}`, escape(formatter[part])])),
    [`${name}.${WHOLE}`]: formatter[WHOLE],
  });
  const oninput = () => {
    if (hasTemplates(preset.value)) setValues(templates, templatesOf(presets[preset.value]));
    if (preset.value === CUSTOM) templates.open = true;
  };
  const choices = [
    [AUTOMATIC, "Automatic: its own template, or else Pygmalion"],
    ...Object.keys(presets).map((known) => [known, FORMATS[known] ?? known]),
    [CUSTOM, "Custom"],
  ];
  const preset = select(name, choices, { oninput });
  const inputs = TEMPLATES.map((part) => input(`${name}.${part}`, { class: "code" }));
  const whole = checkbox(`${name}.${WHOLE}`, "Drop whole messages when the chat is too long");
  const templates = fold(
    "Templates",
    inputs.map((control, index) => field(control, null, label(TEMPLATES[index]))),
    whole,
    h("small.muted", "\\n is a line break, and \\\\ a backslash."),
  );
  templates.oninput = () => (preset.value = CUSTOM);

  /** Of the form, for a record's formatter. */
  function values(formatter) {
    if (formatter?.bot_template == null)
      return { ...templatesOf(presets.pygmalion), [name]: formatter?.preset ?? AUTOMATIC };
    const isSame = (known) =>
      [...TEMPLATES, WHOLE].every((part) => presets[known][part] === formatter[part]);
    return { ...templatesOf(formatter), [name]: Object.keys(presets).find(isSame) ?? CUSTOM };
  }

  function read() {
    if (preset.value === AUTOMATIC) return undefined;
    if (preset.value !== CUSTOM) return { preset: preset.value };
    const written = inputs.map(({ value }, index) => [TEMPLATES[index], unescape(value)]);
    return { ...Object.fromEntries(written), [WHOLE]: whole.control.checked };
  }

  const adapt = () => (templates.hidden = preset.value !== CUSTOM && !hasTemplates(preset.value));
  return { element: [field(preset), templates], values, read, adapt };
}
