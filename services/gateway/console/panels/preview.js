// What a dry run found.

import { h } from "../dom.js";
import * as format from "../format.js";
import { card, facts, warnings } from "../parts.js";

export function preview(answer) {
  if (!answer) {
    const advice =
      "Preview checks the form and the model's small files, and shows exactly what the model would read. Nothing is stored.";
    return card("Preview", h("p.muted", advice));
  }
  const { model, reward, artifact_bytes, budget_left_bytes, ...found } = answer.dry_run ?? {};
  const all = [...answer.warnings, ...(found.warnings ?? [])];
  if (found.fits_now === false)
    all.push(`It would wait for room: the store has ${format.bytes(budget_left_bytes)} left.`);
  const size = `about ${format.bytes(artifact_bytes)}${model?.cached ? ", quantized already" : ""}`;
  return [
    warnings(all),
    card(
      "Preview",
      facts([
        ["Id", answer.submission_id],
        ["Architecture", model?.architecture],
        ["Merged into", model?.base?.repo],
        ["Parameters", model && format.count(model.parameters)],
        ["Stored size", artifact_bytes ? size : null],
      ]),
      model
        ? prompt("What the model reads for a sample chat", model)
        : h("p.muted", "The form is valid. Whether it answers shows once it is submitted."),
      reward && prompt("What the reward model reads", reward),
    ),
  ];
}

function prompt(title, { prompt: text, prompt_tokens, window_tokens, dropped }) {
  const note = `${prompt_tokens} of ${window_tokens} tokens. ${format.leftOut(dropped)}`;
  return [h("h3", title), h("pre", text), h("small.muted", note)];
}
