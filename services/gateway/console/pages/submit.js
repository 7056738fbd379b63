import { get, modelPath, post } from "../api.js";
import { fill, h } from "../dom.js";
import { formatterFields } from "../panels/formatter.js";
import { preview } from "../panels/preview.js";
import { attempt, card, field, fold, heading, options, submissionPage } from "../parts.js";

const SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const NAMED_BASE = { placeholder: "The one that it names" };

const STYLES = {
  Balanced: {},
  Fast: { best_of: 1 },
  Careful: { temperature: 0.7, top_p: 0.9, best_of: 8 },
  Inventive: { temperature: 1.1, min_p: 0.05, top_k: 80, best_of: 16 },
};

const MAIN_NUMBERS = {
  temperature: "Temperature",
  best_of: "Best of",
  max_input_tokens: "Input tokens",
  max_output_tokens: "Output tokens",
};
const LISTS = { stopping_words: "Stopping words", eos_token_id: "Extra end tokens" };
const EXAMPLES = { stopping_words: '["\\n", "###"]', eos_token_id: "[2, 7]" };

export default async function submit({ me, query }) {
  const from = query.get("from");
  const [presets, earlier] = await Promise.all([
    get("/presets"),
    from ? get(`${modelPath(from)}?logs=false`) : {},
  ]);
  const inputs = {};
  const input = (name, value, more) =>
    (inputs[name] = h("input", {
      name,
      value,
      spellcheck: "false",
      autocapitalize: "off",
      ...more,
    }));
  const formatter = formatterFields("Prompt format", presets.formatters, earlier.formatter);
  const rewardFormatter = formatterFields(
    "Reward model's format",
    presets.formatters,
    earlier.reward_formatter,
  );
  const sampling = samplingFields(presets, earlier.generation_params);
  inputs.quantization = h(
    "select",
    { value: earlier.quantization },
    options([
      ["int8", "int8 (precise)"],
      ["int4", "int4 (small)"],
      ["none", "none (as it is)"],
    ]),
  );

  const spec = () => ({
    ...Object.fromEntries(
      Object.entries(inputs).map(([name, { value }]) => [name, value.trim() || undefined]),
    ),
    platform: earlier.platform,
    formatter: formatter.value(),
    reward_formatter: rewardFormatter.value(),
    generation_params: sampling.value(),
  });
  // An admin who resubmits a developer's model does so for that developer.
  const target = (dry_run) =>
    `/models/submit?${new URLSearchParams({ dry_run, developer_uid: earlier.developer_uid ?? me.developer_uid })}`;

  const [errors, previewed] = [h("div"), h("div.stack", preview(null))];
  let requestId = randomId();
  const oninput = () => {
    requestId = randomId();
    previewed.classList.add("stale");
  };
  const onPreview = () =>
    form.reportValidity() &&
    attempt(buttons, errors, "This would be rejected", async () => {
      fill(previewed, preview(await post(target(true), spec()))).classList.remove("stale");
      previewed.scrollIntoView({ block: "nearest" });
    });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(buttons, errors, "Nothing was submitted", async () => {
      // Sending the same form again after a lost answer makes no second submission.
      const record = await post(target(false), spec(), {
        headers: { "Idempotency-Key": requestId },
      });
      location.assign(submissionPage(record.submission_id));
    });
  };
  const useSmall = () => {
    inputs.model_repo.value = SMALL;
    oninput();
  };
  const buttons = [
    h("button.primary", "Submit model"),
    h("button", { type: "button", onclick: onPreview }, "Preview"),
  ];
  const ownName = earlier.model_name === earlier.submission_id ? "" : earlier.model_name;
  const form = h(
    "form.stack",
    { onsubmit, oninput },
    card(
      "Model",
      field(
        "Repository",
        input("model_repo", earlier.model_repo, {
          required: true,
          "data-focus": !from,
          placeholder: "owner/name",
        }),
        [
          "A Hugging Face name, or a folder on the server. ",
          h("button.link", { type: "button", onclick: useSmall }, "Use a small example"),
        ],
      ),
      h(
        "div.grid",
        field("Name", input("model_name", ownName, { placeholder: "Its id" })),
        field("Quantization", inputs.quantization),
      ),
      formatter.element,
      fold(
        "Revision, base and access token",
        h(
          "div.grid",
          field("Revision", input("revision", earlier.revision, { placeholder: "main" })),
          field("Base of an adapter", input("base_repo", earlier.base_repo, NAMED_BASE)),
          field("Base of a reward adapter", input("reward_base_repo", earlier.reward_base_repo, NAMED_BASE)),
          field(
            "Hugging Face token",
            input("hf_auth_token", "", { type: "password", autocomplete: "new-password" }),
            "Erased once the model is stored.",
          ),
        ),
      ),
    ),
    card("Sampling", sampling.element),
    card(
      "Ranking",
      field(
        "Reward model",
        input("reward_repo", earlier.reward_repo, { placeholder: "owner/name" }),
        "It picks the best candidate. Without one, a model writes a single candidate by default.",
      ),
      rewardFormatter.element,
    ),
    errors,
    h("div.actions", buttons),
  );
  const lede = from
    ? `Filled in from ${from}. This makes a new submission.`
    : "It is quantized, deployed, stress-checked and scored, and then it battles.";
  return [
    heading(from ? "Resubmit model" : "Submit a model", lede),
    h("div.columns.even", form, previewed),
  ];
}

/** `crypto.randomUUID` is missing on plain HTTP beyond loopback. */
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function samplingFields({ generation_params: defaults, sampling_labels: labels }, earlier) {
  const others = Object.entries(labels).filter(([name]) => !(name in MAIN_NUMBERS));
  const inputs = {};
  const fields = (labels, attributes, hint) =>
    h(
      "div.grid",
      Object.entries(labels).map(([name, label]) =>
        field(label, (inputs[name] = h("input", { name, ...attributes })), hint),
      ),
    );
  const number = { type: "number", step: "any" };
  const thinking = h(
    "select",
    { name: "enable_thinking", value: earlier?.enable_thinking ? "on" : "off" },
    options([
      ["off", "Off"],
      ["on", "On, for a model that can"],
    ]),
  );
  const onchange = ({ target }) => set(STYLES[target.value]);
  const styles = Object.keys(STYLES).map((name) => [name, name]);
  const element = h(
    "div.stack",
    field(
      "Style",
      h(
        "select",
        { onchange },
        earlier && h("option", { hidden: true }, "As before"),
        options(styles),
      ),
    ),
    fields(MAIN_NUMBERS, number),
    fold(
      "More parameters",
      fields(Object.fromEntries(others), number),
      fields(LISTS, { spellcheck: "false" }, "A JSON list."),
      field("Thinking", thinking, "Neither judges nor voters see a model's thoughts."),
    ),
  );
  function set(given = {}) {
    for (const [name, input] of Object.entries(inputs)) {
      const value = given[name] ?? defaults[name];
      input.value = value == null ? "" : JSON.stringify(value);
      input.placeholder = defaults[name] == null ? "Automatic" : "";
    }
  }
  function read([name, { value }]) {
    try {
      return [name, value.trim() === "" ? undefined : JSON.parse(value)];
    } catch {
      if (name in LISTS) throw new Error(`${name}: is not a JSON list; write it like ${EXAMPLES[name]}`);
      return [name, Number(value)];
    }
  }
  set(earlier);
  const value = () => ({
    ...Object.fromEntries(Object.entries(inputs).map(read)),
    enable_thinking: thinking.value === "on" || undefined,
  });
  return { element, value };
}
