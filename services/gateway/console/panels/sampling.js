// The fields of a spec's generation parameters.

import { h } from "../dom.js";
import {
  checkbox,
  escape,
  field,
  input,
  number,
  options,
  setValues,
  text,
  unescape,
} from "../forms.js";
import { fold } from "../parts.js";

/** Each names the same three settings, and leaves all others as they are. */
const STYLES = {
  Balanced: { temperature: 1, top_p: 1, min_p: 0 },
  Careful: { temperature: 0.7, top_p: 0.9, min_p: 0 },
  Inventive: { temperature: 1.1, top_p: 1, min_p: 0.05 },
};
const STYLED = Object.keys(STYLES.Balanced);
export const SIZES = ["best_of", "max_input_tokens", "max_output_tokens"];

export const isCount = (name) => [...SIZES, "top_k", "seed"].includes(name);

export function samplingFields({ generation_params: defaults, sampling_labels }) {
  const others = Object.keys(sampling_labels).filter((name) => !STYLED.includes(name));
  const numbers = [...STYLED, ...SIZES, ...others];
  const numberField = (name) => field(input(name, { inputmode: isCount(name) && "numeric" }));
  const style = h(
    "select",
    { oninput: () => setValues(element, STYLES[style.value]) },
    options(Object.keys(STYLES).map((name) => [name, name])),
    h("option", { value: "", hidden: true }, "Your own"),
  );
  const automatic = checkbox("automatic_stops", "Automatic stopping words");
  const oninput = () => (automatic.control.checked = false);
  const stops = h("textarea.code", {
    name: "stopping_words",
    rows: 2,
    spellcheck: "false",
    oninput,
  });
  const [ends, thinking] = [
    input("eos_token_id"),
    checkbox("enable_thinking", "Let it think first, if it can"),
  ];
  const forWeights = h(
    "div.stack",
    field(ends, "Token numbers, with spaces between them."),
    h("div.field", thinking, h("small.muted", "Neither judges nor voters see a model's thoughts.")),
  );
  const element = h(
    "div.stack",
    field(style, "It sets the next three fields, and no others.", "Style"),
    [STYLED, SIZES].map((names) => h("div.grid", names.map(numberField))),
    fold(
      "More settings",
      h("div.grid", others.map(numberField)),
      automatic,
      field(
        stops,
        "One a line, and \\n is a line break. With none, a reply ends only with its turn.",
      ),
      forWeights,
    ),
  );
  const control = (name) => element.querySelector(`[name=${name}]`);

  /** Of the form, for a record's parameters. */
  const values = (given = {}) => ({
    ...Object.fromEntries(numbers.map((name) => [name, String(given[name] ?? "")])),
    automatic_stops: given.stopping_words == null,
    stopping_words: (given.stopping_words ?? []).map(escape).join("\n"),
    eos_token_id: (given.eos_token_id ?? []).join(" "),
    enable_thinking: given.enable_thinking === true,
  });

  /** An endpoint is sent whole messages, so what concerns tokens does not apply to it. */
  function adapt(hasWeights) {
    const has = ([name, value]) =>
      Number(control(name).value.replace(",", ".") || (hasWeights ? defaults[name] : NaN)) ===
      value;
    style.value = Object.keys(STYLES).find((name) => Object.entries(STYLES[name]).every(has)) ?? "";
    forWeights.hidden = control("max_input_tokens").closest(".field").hidden = !hasWeights;
    for (const name of numbers)
      control(name).placeholder = hasWeights ? (defaults[name] ?? "Automatic") : "Its own";
  }

  function read(form) {
    const isShown = (name) => !control(name).closest("[hidden]");
    const typed = (name) => [name, number(name, text(form, name), { isCount: isCount(name) })];
    const tokens = ends.value.split(/[\s,[\]]+/).filter(Boolean);
    return {
      ...Object.fromEntries(numbers.filter(isShown).map(typed)),
      stopping_words: automatic.control.checked
        ? undefined
        : stops.value.split("\n").filter(Boolean).map(unescape),
      ...(!forWeights.hidden && {
        eos_token_id: tokens.map((token) => number(ends.name, token, { isCount: true })),
        enable_thinking: thinking.control.checked || undefined,
      }),
    };
  }

  return { element, values, read, adapt };
}
