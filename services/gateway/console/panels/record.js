// A submission's record: what it is, and how it is set.

import { h } from "../dom.js";
import * as format from "../format.js";
import { withNames } from "../names.js";
import { card, facts, fold } from "../parts.js";
import { label, plain } from "../wording.js";

/** Quoted, so that line breaks and spaces in templates can be seen. */
const literally = (object) =>
  facts(
    Object.entries(object)
      .filter(([, value]) => value != null)
      .map(([name, value]) => [label(name), h("code", JSON.stringify(value))]),
  );

export function recordCard(record) {
  const hasWeights = record.submission_type === "basic";
  // A pending model is not yet in the running.
  const isIneligible =
    record.in_competition && record.ineligible_reason && record.status !== "pending";
  return card(
    "Record",
    facts([
      ["Id", record.submission_id],
      ["Developer", record.developer_uid],
      ["Submitted", format.moment(record.timestamp)],
      [record.blend.length ? "Members" : "Model", withNames(record.language_model)],
      ["Endpoint", record.endpoint?.url],
      ["Open battles", record.endpoint && (record.admitted ? "admitted" : "not admitted")],
      ["Base", record.model_base?.repo],
      ["Commit", record.model_commit?.slice(0, 12)],
      ["Architecture", record.model_architecture],
      ["Reward model", record.reward_repo ?? (hasWeights ? "none" : null)],
      [
        "Rounding error",
        record.quantization_error == null ? null : format.percent(record.quantization_error, 2),
      ],
      ["Not eligible", isIneligible ? plain(record.ineligible_reason) : null],
      ["Torn down on", record.expires_at && format.moment(record.expires_at)],
    ]),
    fold(label("generation_params"), literally(record.generation_params)),
    hasWeights && fold(label("formatter"), literally(record.formatter)),
    record.reward_repo && fold(label("reward_formatter"), literally(record.reward_formatter)),
    fold("All of it, as JSON", h("pre.raw", JSON.stringify(record, null, 2))),
  );
}
