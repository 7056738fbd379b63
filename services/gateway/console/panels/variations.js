// The settings that an experiment varies, each with its values.

import { h } from "../dom.js";
import { field, input, number, problem, select, text } from "../forms.js";
import { label } from "../wording.js";
import { SIZES, isCount } from "./sampling.js";

const ROWS = [0, 1, 2, 3];
const COUNTS = [...SIZES, "seed"];

export function variationFields(form, presets) {
  /** The settings whose values are words, with those that each takes. */
  const words = {
    formatter: Object.keys(presets.formatters),
    quantization: ["int8", "int4", "none"],
    enable_thinking: ["true", "false"],
  };
  const names = [
    ...Object.keys(presets.sampling_labels),
    ...COUNTS,
    ...Object.keys(words),
    "reward_repo",
  ];
  const choices = [["", "None"], ...names.map((name) => [name, label(name)])];
  const fields = ROWS.map((row) => ({
    setting: select(`vary.${row}.setting`, choices),
    values: input(`vary.${row}.values`),
  }));
  const rows = fields.map(({ setting, values }, row) =>
    h(
      "div.grid",
      field(setting, null, `Setting ${row + 1}`),
      field(values, null, `Values of setting ${row + 1}`),
    ),
  );

  /** A row is offered once those before it are in use. */
  function adapt() {
    const lastUsed = fields.findLastIndex(({ setting, values }) => setting.value || values.value);
    rows.forEach((row, index) => (row.hidden = index > lastUsed + 1));
    for (const { setting, values } of fields)
      values.placeholder =
        words[setting.value]?.join(" ") ?? (isCount(setting.value) ? "1 4 16" : "");
  }

  function valuesOf(name, typed) {
    if (name === "reward_repo" || name in words) return typed.split(/[\s,;]+/).filter(Boolean);
    if (
      !isCount(name) &&
      typed.split(/[\s;]+/).some((word) => /\d,\d/.test(word) && !word.includes("."))
    )
      throw problem(
        name,
        `“${typed}” could be one number or two; write 0.7 with a point, and a space between values`,
      );
    if (isCount(name) && /\d,\d{3}\b/.test(typed))
      throw problem(
        name,
        `“${typed}” could be one number or two; write 1024 without a comma, and a space between values`,
      );
    return typed
      .split(/[\s,;]+/)
      .filter(Boolean)
      .map((value) => number(name, value, { isCount: isCount(name) }));
  }

  /** A setting with one value is the same for all. */
  function read() {
    const [set, vary] = [{}, {}];
    for (const { setting, values } of fields) {
      const [name, typed] = [setting.value, text(form, values.name)];
      if (!name && typed) throw problem("vary", `“${typed}” has no setting; choose one`);
      if (!name) continue;
      if (name in set || name in vary)
        throw problem(name, "is chosen twice; list all its values once");
      const all = valuesOf(name, typed ?? "");
      if (all.length === 1) set[name] = all[0];
      else vary[name] = all;
    }
    return { set, vary };
  }

  const hint =
    "Put a space between values, as in 0.7 1.0. Each contender enters with every combination. A single value holds for all.";
  return { element: [rows, h("small.muted", hint)], adapt, read };
}
