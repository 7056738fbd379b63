// A submission's record: what people look for first, then every field.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, fold } from "../parts.js";

/** Quoted, so that line breaks and spaces in templates can be seen. */
const literally = (object) =>
  facts(
    Object.entries(object)
      .filter(([, value]) => value != null)
      .map(([name, value]) => [name, h("code", JSON.stringify(value))]),
  );

export function recordCard(record) {
  const {
    generation_params,
    formatter,
    reward_formatter,
    stress_check,
    failure,
    waiting,
    in_competition,
    ineligible_reason,
    ...rest
  } = record;
  const hasWeights = record.submission_type === "basic";
  return card(
    "Record",
    facts([
      ["Id", record.submission_id],
      ["Developer", record.developer_uid],
      ["Submitted", format.moment(record.timestamp)],
      [record.blend.length ? "Members" : "Model", record.language_model],
      ["Endpoint", record.endpoint?.url],
      ["Open battles", record.endpoint && (record.admitted ? "admitted" : "not admitted")],
      ["Base", record.model_base?.repo],
      ["Commit", record.model_commit?.slice(0, 12)],
      ["Architecture", record.model_architecture],
      ["Reward model", record.reward_repo ?? (hasWeights ? "none: the likeliest reply wins" : null)],
      [
        "Rounding error",
        record.quantization_error == null ? null : format.percent(record.quantization_error, 2),
      ],
      ["Not eligible", in_competition ? ineligible_reason : null],
    ]),
    fold("Generation parameters", literally(generation_params)),
    hasWeights && fold("Formatter", literally(formatter)),
    record.reward_repo && fold("Reward formatter", literally(reward_formatter)),
    fold("All other fields", literally(rest)),
  );
}
