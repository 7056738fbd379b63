// What a dry run found.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, notice } from "../parts.js";

export function preview(answer) {
  if (!answer) {
    const advice =
      "Preview checks the spec and the model's small files, and shows exactly what the model would read. Nothing is stored.";
    return card("Preview", h("p.muted", advice));
  }
  const { model, reward, artifact_bytes, budget_left_bytes, fits_now, warnings } = answer.dry_run;
  const all = [...answer.warnings, ...warnings];
  if (!fits_now)
    all.push(`It would wait for room: the store has ${format.bytes(budget_left_bytes)} left.`);
  return [
    all.length > 0 &&
      notice(
        "warn",
        "Worth a look",
        all.map((warning) => h("p", warning)),
      ),
    card(
      "Preview",
      facts([
        ["Id", answer.submission_id],
        ["Architecture", model.architecture],
        ["Parameters", format.count(model.parameters)],
        [
          "Stored size",
          `about ${format.bytes(artifact_bytes)}${model.cached ? ", quantized already" : ""}`,
        ],
      ]),
      prompt("What the model reads for a sample chat", model),
      reward && prompt("What the reward model reads", reward),
    ),
  ];
}

function prompt(title, { prompt: text, prompt_tokens, window_tokens, dropped }) {
  const note = `${prompt_tokens} of ${window_tokens} tokens. ${format.leftOut(dropped)}`;
  return [h("h3", title), h("pre", text), h("small.muted", note)];
}
