// The fields of a spec, for a model or an adapter, an endpoint, or a blend.

import { h } from "../dom.js";
import {
  change,
  field,
  input,
  modelPicker,
  problem,
  required,
  secret,
  select,
  text,
} from "../forms.js";
import { button, card } from "../parts.js";
import { formatterFields } from "./formatter.js";
import { samplingFields } from "./sampling.js";

export const SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

/** As a record's `submission_type` has them. */
const KINDS = [
  ["basic", "A model, or a LoRA adapter"],
  ["endpoint", "An endpoint that speaks OpenAI's protocol"],
  ["blend", "A blend of deployed models"],
];
const QUANTIZATIONS = [
  ["int8", "int8 (precise)"],
  ["int4", "int4 (small)"],
  ["none", "None (as it is)"],
];
const PLATFORMS = [
  ["mkml", "Tiltyard's engine"],
  ["vllm", "vLLM"],
];
const TEXTS = ["model_repo", "revision", "base_repo", "reward_repo", "reward_base_repo"];

/** `earlier` is the record that it starts from, if any. */
export function specFields(form, presets, earlier) {
  const [formatter, rewardFormatter] = ["formatter", "reward_formatter"].map((name) =>
    formatterFields(name, presets.formatters),
  );
  const [sampling, members] = [samplingFields(presets), modelPicker("blend", "Members")];
  const kind = select("kind", KINDS);
  const base = (name) =>
    field(input(name, { placeholder: "The one that it names" }), "Only for an adapter.");
  const example = button("Use a small example", () => change(form, { model_repo: SMALL_MODEL }), {
    style: "link",
  });
  const again = earlier.submission_id
    ? "The earlier one was not kept, so give it again."
    : "It is never kept in this browser.";

  const ofKind = {
    basic: h(
      "div.stack",
      field(
        input("model_repo", { placeholder: "owner/name", "data-focus": !earlier.submission_id }),
        ["A Hugging Face name, or a folder on the server. ", example],
      ),
      h(
        "div.grid",
        field(input("revision", { placeholder: "main" }), "A branch, tag or commit."),
        base("base_repo"),
      ),
      h(
        "div.grid",
        field(select("quantization", QUANTIZATIONS)),
        field(select("platform", PLATFORMS), null, "Served by"),
      ),
      formatter.element,
    ),
    endpoint: h(
      "div.stack",
      field(input("endpoint.url", { placeholder: "https://chat.example.com/v1" })),
      field(input("endpoint.model")),
      field(secret("endpoint.api_key"), `If it needs one. ${again}`),
    ),
    blend: h(
      "div.stack",
      members.element,
      h("small.muted", "A random one of 2 to 16 answers each turn, with its own settings."),
    ),
  };
  const reward = h("div.stack", base("reward_base_repo"), rewardFormatter.element);
  const token = field(secret("hf_auth_token"), `For a private or gated repository. ${again}`);
  const notForBlends = [
    token,
    card("Sampling", sampling.element),
    card(
      "Ranking",
      field(
        input("reward_repo", { placeholder: "owner/name" }),
        "It picks the best candidate. Without one, a model writes a single candidate by default.",
      ),
      reward,
    ),
  ];
  const name = field(input("model_name", { placeholder: "Automatic" }));
  const element = [
    card("Model", field(kind), Object.values(ofKind), name, token),
    notForBlends.slice(1),
  ];

  const values = {
    ...Object.fromEntries(TEXTS.map((part) => [part, earlier[part] ?? ""])),
    ...Object.fromEntries((earlier.blend ?? []).map((id) => [`blend.${id}`, true])),
    kind: earlier.submission_type ?? "basic",
    model_name: earlier.model_name === earlier.submission_id ? "" : earlier.model_name,
    quantization: earlier.quantization || "int8",
    platform: earlier.platform === "vllm" ? "vllm" : "mkml",
    "endpoint.url": earlier.endpoint?.url ?? "",
    "endpoint.model": earlier.endpoint?.model ?? "",
    ...formatter.values(earlier.formatter),
    ...rewardFormatter.values(earlier.reward_formatter),
    ...sampling.values(earlier.generation_params ?? {}),
  };

  function adapt() {
    for (const [own, part] of Object.entries(ofKind)) part.hidden = own !== kind.value;
    for (const part of notForBlends) part.hidden = kind.value === "blend";
    reward.hidden = !text(form, "reward_repo");
    token.hidden ||= kind.value === "endpoint" && reward.hidden;
    formatter.adapt();
    rewardFormatter.adapt();
    sampling.adapt(kind.value === "basic");
  }

  const texts = (...names) => Object.fromEntries(names.map((part) => [part, text(form, part)]));
  const readers = {
    basic: () => ({
      model_repo: required(form, "model_repo"),
      ...texts("revision", "base_repo", "quantization", "platform"),
      formatter: formatter.read(),
      ...readShared(),
    }),
    endpoint: () => ({
      endpoint: {
        url: required(form, "endpoint.url"),
        model: required(form, "endpoint.model"),
        api_key: text(form, "endpoint.api_key"),
      },
      ...readShared(),
    }),
    blend() {
      const blend = members.chosen();
      if (blend.length < 2) throw problem("blend", "tick at least two");
      const overrides = Object.entries(earlier.override ?? {}).filter(([id]) => blend.includes(id));
      return { blend, override: Object.fromEntries(overrides) };
    },
  };
  const readShared = () => ({
    generation_params: sampling.read(form),
    ...(!token.hidden && texts("hf_auth_token")),
    ...(!reward.hidden && {
      ...texts("reward_repo", "reward_base_repo"),
      reward_formatter: rewardFormatter.read(),
    }),
  });
  const read = () => ({ ...texts("model_name"), ...readers[kind.value]() });

  return { element, values, adapt, read, showMembers: members.show };
}
