import { deployedModels, get } from "../api.js";
import { fill, h, update } from "../dom.js";
import { fileButton, inBase64, readCard } from "../files.js";
import * as format from "../format.js";
import {
  change,
  field,
  input,
  keepForm,
  modelPicker,
  number,
  options,
  pointAt,
  problem,
  required,
  secret,
  select,
  text,
} from "../forms.js";
import { keepCurrent, patiently } from "../live.js";
import { fullName, learnNames } from "../names.js";
import { outcome } from "../outcome.js";
import { experimentPage } from "../panels/race.js";
import { SMALL_MODEL } from "../panels/spec-form.js";
import { variationFields } from "../panels/variations.js";
import { keepWarnings } from "../panels/warnings.js";
import { button, card, heading } from "../parts.js";
import { label } from "../wording.js";
import { keepFile, kept, keptFile } from "../work.js";

const CHATS_MAX_MIB = 32;
/** It waits for its judge, which may have to be fetched. */
const START_LIMIT_MS = 30 * 60_000;
const JUDGES = [
  ["default", "Skywork's reward model"],
  ["reward", "Another reward model"],
  ["persona", "Whether replies keep to their character's facts"],
  ["endpoint", "A model behind an OpenAI-compatible API"],
];
/** It needs no large download, and ends within minutes. */
const EXAMPLE = {
  others: SMALL_MODEL,
  "vary.0.setting": "temperature",
  "vary.0.values": "0.7 5",
  "vary.1.setting": "max_output_tokens",
  "vary.1.values": "32",
  judge: "persona",
};

export default async function newExperiment() {
  const [presets, chatsFile] = await Promise.all([
    patiently(() => get("/presets")),
    keptFile("chats"),
  ]);
  const [draft, form, result] = [kept("experiment"), h("form.stack", { onsubmit }), outcome()];
  const [picker, variations] = [
    modelPicker("contenders", "Your deployed models"),
    variationFields(form, presets),
  ];
  const [baseline, judge] = [select("baseline", []), select("judge", JUDGES)];
  const ofJudge = {
    reward: field(
      input("judge_repo", { placeholder: "owner/name" }),
      "A Hugging Face name, a folder on the server, or a deployed submission's id.",
    ),
    persona: h(
      "small.muted",
      "It has chats of its own. Any of yours need a “truth” that a reply should convey.",
    ),
    endpoint: h(
      "div.stack",
      h(
        "div.grid",
        field(input("endpoint.url")),
        field(input("endpoint.model")),
        field(secret("endpoint.api_key")),
      ),
      field(
        h("textarea", { name: "rubric", rows: 3 }),
        "What it should prefer, in place of the built-in criteria.",
      ),
    ),
  };
  const chats = fileField("chats", chatsFile, {
    hint: "JSON Lines or a JSON array, in OpenAI's, ShareGPT's or TRL's form. Without one, built-in chats are played.",
    read: (file) => inBase64("chats", file, CHATS_MAX_MIB),
    keep: (chosen) => keepFile("chats", chosen),
  });
  const character = fileField("card", draft.value.card, {
    hint: "A PNG or JSON. Its character takes the place of each chat's own.",
    read: readCard,
    keep: (chosen) => draft.save({ card: chosen }),
  });
  // The baseline that was chosen, which may not be on offer until the models are listed.
  let [deployed, chosen] = [[], draft.value.baseline];
  baseline.oninput = () => (chosen = baseline.value);

  const others = () =>
    form.elements.others.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);

  function adapt() {
    variations.adapt();
    for (const [name, part] of Object.entries(ofJudge)) part.hidden = name !== judge.value;
    const all = [
      ["", "None"],
      ...deployed.map((id) => [id, fullName(id)]),
      ...others().map((repo) => [repo, repo]),
    ];
    update(baseline, options(all)).value = all.some(([value]) => value === chosen) ? chosen : "";
  }

  function read() {
    const entry = (name) =>
      deployed.includes(name)
        ? name
        : { model_repo: name, hf_auth_token: text(form, "hf_auth_token") };
    const { set, vary } = variations.read();
    const isChanged = Object.keys({ ...set, ...vary }).length > 0;
    const named = [...picker.chosen(), ...others()].filter(
      (name) => isChanged || name !== baseline.value,
    );
    if (named.length === 0) throw problem("contenders", "tick a model, or write the name of one");
    return {
      contenders: named.map(entry),
      baseline: baseline.value ? entry(baseline.value) : null,
      set,
      vary,
      chats: chats.content(),
      card: character.content(),
      judge: readJudge(form),
      max_replies: number("max_replies", text(form, "max_replies"), { isCount: true }),
    };
  }

  async function onsubmit(event) {
    event.preventDefault();
    const doing = "Starting. The first use of a judge fetches it, which can take minutes";
    const error = await result.attempt(
      { doing, failure: "The experiment did not start" },
      async () => {
        const { experiment_id: id, warnings } = await result.deliver("/experiments", read(), {
          limitMs: START_LIMIT_MS,
        });
        keepWarnings(id, warnings);
        location.assign(experimentPage(id));
      },
    );
    pointAt(form, error);
  }

  const example = button("Fill in a small example", () => change(form, EXAMPLE), { style: "link" });
  fill(
    form,
    card(
      "Contenders",
      picker.element,
      field(
        h("textarea", { name: "others", rows: 3, spellcheck: "false", placeholder: "owner/name" }),
        ["Hugging Face names or folders on the server, one a line. ", example],
        "Other models and adapters",
      ),
      h(
        "div.grid",
        field(baseline, "What the win rates are against. Its settings stay as they are."),
        field(secret("hf_auth_token"), "For private or gated repositories."),
      ),
    ),
    card(label("vary"), variations.element),
    card("Chats", chats.element, character.element),
    card(
      "Judge",
      field(judge, null, "Who compares the replies"),
      Object.values(ofJudge),
      field(
        input("max_replies", { inputmode: "numeric", placeholder: "10000" }),
        "Of all contenders together. Start the same experiment with a higher limit, and it goes on.",
      ),
    ),
    h("div.actions", h("button.primary", "Start the experiment")),
    result.element,
  );
  const listModels = async () => {
    const { ids } = await deployedModels();
    await learnNames(ids);
    picker.show((deployed = ids.toReversed()), draft.value);
    adapt();
  };
  await keepCurrent(listModels);
  keepForm(form, draft, adapt);
  const lede =
    "The contenders answer the same chats, and it stops as soon as it knows which to ship.";
  return h("div.stack.column", heading("Start an experiment", lede), form);
}

function readJudge(form) {
  const kind = text(form, "judge");
  if (kind === "reward") return required(form, "judge_repo");
  if (kind !== "endpoint") return kind === "persona" ? kind : null;
  const [url, model] = ["endpoint.url", "endpoint.model"].map((name) => required(form, name));
  return {
    endpoint: { url, model, api_key: text(form, "endpoint.api_key") },
    rubric: text(form, "rubric"),
  };
}

/** `chosen` has a file's `name` and `size`, and the `content` that `read` made of it. */
function fileField(name, chosen, { hint, read, keep }) {
  const [state, result] = [h("div.chosen"), outcome()];
  const title = label(name).toLowerCase();
  function show() {
    const remove = button("Remove", () => choose(null), {
      style: "quiet",
      "aria-label": `Remove the ${title}`,
    });
    update(state, chosen && [`${chosen.name}, ${format.bytes(chosen.size)}`, remove]);
  }
  async function choose(file) {
    await keep((chosen = file));
    show();
  }
  const onfile = (file) =>
    result.attempt({ doing: "Reading it", failure: "That file was not taken" }, async () =>
      choose({ name: file.name, size: file.size, content: await read(file) }),
    );
  show();
  const row = h("div.actions", fileButton(`Choose a ${title}`, onfile), state);
  return {
    element: [h("div.field", row, h("small.muted", hint)), result.element],
    content() {
      if (result.isBusy()) throw problem(name, "is still being read; start once it shows");
      return chosen?.content;
    },
  };
}
