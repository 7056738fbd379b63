// The platform words its messages for the command line too. This puts them in the console's words.

import { h } from "./dom.js";
import { sentence } from "./format.js";

/** By their names in a spec, or in an experiment. Forms take their labels from here. */
const LABELS = {
  model_repo: "Repository",
  model_name: "Name",
  model_commit: "Commit",
  base_repo: "Base model",
  reward_repo: "Reward model",
  reward_base_repo: "Reward model's base",
  hf_auth_token: "Hugging Face token",
  "endpoint.url": "Address",
  "endpoint.model": "Model at that address",
  "endpoint.api_key": "API key",
  endpoint_api_key: "API key",
  blend: "Members",
  formatter: "Prompt format",
  reward_formatter: "Reward model's format",
  generation_params: "Sampling",
  memory_template: "Persona",
  prompt_template: "Example prompt",
  bot_template: "Bot's turn",
  user_template: "User's turn",
  response_template: "Response",
  truncate_by_message: "Drop whole messages",
  max_input_tokens: "Input tokens",
  max_output_tokens: "Output tokens",
  eos_token_id: "Extra end tokens",
  enable_thinking: "Thinking",
  max_replies: "Most replies",
  vary: "Settings to vary",
  chats: "File of chats",
  card: "Character card",
  judge_repo: "Reward model that judges",
};
/** These need only lose their underscores. */
const PLAIN_NAMES =
  "best_of|stopping_words|(?:top|min)_[pk]|[a-z]+_penalty|(?:safety|propriety)_score|stay_in_character|user_preference";

export const FORMATS = {
  pygmalion: "Pygmalion",
  vicuna: "Vicuna",
  chatml: "ChatML",
  llama3: "Llama 3",
  empty: "Plain text",
  chat_template: "Its own chat template",
};

export const STAGES = {
  quantize: "Quantizing",
  deploy: "Deploying",
  stress_check: "Stress check",
  score: "Scoring",
  release: "Stopping",
  delete: "Deleting",
};

/** A command that is not here has no button, and is shown as code. */
const REWORDINGS = [
  [/\bMKMLizer\b/g, STAGES.quantize],
  [/\bMKMLKubeTemplater\b/g, "Preparing"],
  [/\bISVCDeployer\b/g, STAGES.deploy],
  [/\bStressChecker\b/g, STAGES.stress_check],
  [/\bDaemonicModelEvalScorer\b/g, STAGES.score],
  [/\bDaemonicSafetyScorer\b/g, "Safety scoring"],
  [/\bISVCDeleter\b/g, STAGES.release],
  [/\bMKMLModelDeleter\b/g, STAGES.delete],
  [/\bDeploymentManager action\b/g, "the pipeline"],
  [/\btorndown\b/g, "torn down"],
  [/`tiltyard promote[^`]*`/g, "“Promote” on its page"],
  [/run `tiltyard evaluate`/g, "press “Score again”"],
  [/`tiltyard evaluate[^`]*`/g, "“Score again” on its page"],
  [/`tiltyard (?:status|experiments) [^`]*`|`tiltyard status`/g, "its page"],
  [/(?:their )?`tiltyard list`/g, "the Submissions page"],
  [/`tiltyard experiments`/g, "the Experiments page"],
  [/runs `tiltyard endpoint admit`/g, "presses “Admit”"],
  [/`tiltyard endpoint set-key`/g, "“Replace key” on its page"],
  [/run the same `tiltyard compare`/g, "start the same experiment"],
  [/The same command with a higher --max-replies/g, "Starting it again with a higher max_replies"],
  [/Give --judge one of/g, "Choose as the judge one of"],
  [/set platform to vllm/g, "choose vLLM under “Served by”"],
  [/with --judge\b/g, "as the judge:"],
];

const SECTION = "(?:generation_params|(?:reward_)?formatter)\\.";
const NAMES = Object.keys(LABELS).filter((name) => /[_.]/.test(name));
// Not within a path, a file's name, code or a template's braces.
const SETTING = new RegExp(
  `(?<![\\w/.{\`-])(?:${SECTION}\\w+|${NAMES.join("|")}|${PLAIN_NAMES})(?![\\w/}\`-]|\\.\\w)`,
  "g",
);

/** What a form calls a setting, which is given as in a spec. */
export function label(name) {
  const [, section, rest] = name.match(/^(generation_params|(?:reward_)?formatter)\.(.+)/) ?? [];
  if (section === "generation_params") return label(rest);
  if (section) return rest === "preset" ? label(section) : `${label(section)}, ${label(rest)}`;
  return Object.hasOwn(LABELS, name) ? LABELS[name] : sentence(name.replaceAll("_", " "));
}

/** A setting with its value, for a list of them. */
export function setting({ key, value }) {
  const name = label(key).toLowerCase();
  if (["true", "false"].includes(value)) return `${name} ${value === "true" ? "on" : "off"}`;
  // The end of a path is where checkpoints differ.
  const source = value.replace(/^\/.+((?:\/[^/]+){2})\/?$/, "…$1");
  if (key.endsWith("_repo")) return key === "model_repo" ? source : `${name} ${source}`;
  const isFormat = key.includes("formatter") && Object.hasOwn(FORMATS, value);
  return `${name} ${isFormat ? FORMATS[value] : value}`;
}

/** The name of the field that a line of a refusal is about, if any. */
export const subject = (line) => line.match(/^([a-z][\w.]*): /)?.[1];

function reworded(text) {
  const about = subject(text);
  const rest = about ? text.slice(about.length) : text;
  const changed = REWORDINGS.reduce((now, [pattern, words]) => now.replace(pattern, words), rest);
  return (about ? label(about) : "") + changed.replace(SETTING, (name) => `“${label(name)}”`);
}

/** For a place that takes only text. */
export const plain = (text) => reworded(text).replaceAll("`", "");

/** What was in backticks becomes code. */
export const prose = (text) =>
  reworded(text)
    .split(/`([^`]*)`/)
    .map((part, index) => (index % 2 ? h("code", part) : part));

/** As a whole sentence. One that starts with a name or a path keeps its case. */
export function paragraph(text) {
  const [first, ...rest] = prose(/[.?!:]$/.test(text) ? text : `${text}.`);
  return h("p", /^[a-z']+[ ,;](?!v\d)/.test(first) ? sentence(first) : first, rest);
}
