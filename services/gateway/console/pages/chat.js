import { ApiError, deployedModels, events, get, modelPath, noAnswer, send } from "../api.js";
import { bar, scale } from "../charts.js";
import { fill, h, update } from "../dom.js";
import * as format from "../format.js";
import { field, options } from "../forms.js";
import { keepCurrent, refreshPage } from "../live.js";
import { fullName, learnNames, modelName, shortName } from "../names.js";
import { persona } from "../panels/characters.js";
import { BOT, byteLength, conversation, latestTurns } from "../panels/conversation.js";
import { thumbs } from "../panels/thumbs.js";
import { bubble, spoken } from "../panels/turns.js";
import { empty, fold, heading, linkButton, notice, standing } from "../parts.js";
import { kept } from "../work.js";

/** Of the gateway's 1 MiB. */
const REQUEST_MAX_BYTES = 900_000;
/** A reply's workings have the whole prompt, so only the latest few turns keep theirs. */
const TURNS_WITH_WORKINGS = 8;

export default async function chat({ query }) {
  const choice = kept("chat");
  let model = query.get("model") ?? choice.value.model;
  const [picker, about, trouble] = [h("select", { onchange: pick }), h("div"), h("div")];
  const talk = conversation({
    name: () => `chat.${model}`,
    answer,
    drawReply: (turn, sender) =>
      bubble({ ...turn, sender }, turn.workings && workings(turn.workings)),
    onshow: () => verdict.show(),
  });
  const verdict = thumbs(talk, () => model);
  const columns = h(
    "div.columns.talk",
    h("section.card", field(picker, null, "Model"), about, talk.settings),
    h("section.card", talk.log, talk.composer, verdict.element),
  );

  function pick() {
    model = picker.value;
    choice.save({ model });
    history.replaceState(null, "", `?${new URLSearchParams({ model })}`);
    fill(trouble);
    talk.show();
    refreshPage();
  }

  async function answer(chat, signal, onText) {
    const [who, start] = [persona(talk.character()), Date.now()];
    const chat_history = latestTurns(chat.value.turns, REQUEST_MAX_BYTES - byteLength(who));
    const body = { ...who, chat_history };
    const response = await send(`${modelPath(model)}/chat?stream=true`, { body, signal });
    for await (const { event, data } of events(response)) {
      if (event === "text") onText(data);
      else if (event === "error") throw new ApiError(502, data);
      else return chat.save({ turns: withReply(chat.value.turns, data, Date.now() - start) });
    }
    throw noAnswer();
  }

  await keepCurrent(async () => {
    const { ids } = await deployedModels();
    const wanted = (model ??= ids.at(-1));
    const [absence] = await Promise.all([
      wanted && !ids.includes(wanted) && whyAbsent(wanted),
      learnNames([...ids, wanted]),
    ]);
    if (wanted !== model) return;
    const offered = new Set([...ids.toReversed(), model]);
    update(picker, options([...offered].map((id) => [id, fullName(id)]))).value = model;
    update(about, model && modelName(model, { isLinked: ids.includes(model) }));
    update(
      trouble,
      model ? absence && notice("warn", `${shortName(model)} ${absence}`) : noModels(),
    );
    columns.hidden = !model;
    if (model) talk.show();
  });
  return [
    heading("Chat", "Talk to a deployed model, and see every candidate that it wrote."),
    trouble,
    columns,
  ];
}

const noModels = () =>
  empty(
    "None of your models is deployed",
    "Submit one, or redeploy one that is inactive.",
    linkButton("Submit a model", "/console/submit", "primary"),
  );

/** It goes on from the model's name. */
async function whyAbsent(id) {
  try {
    const record = await get(`${modelPath(id)}?logs=false`);
    return record.status !== "deployed" && `is ${standing(record)[0]}, so it cannot answer.`;
  } catch (error) {
    if (error.mayPass) throw error;
    return error.status === 403
      ? "is another developer's, so you can meet it only in a battle."
      : "does not exist. Choose another model.";
  }
}

function withReply(turns, reply, ms) {
  const [sent_at, workings] = [new Date().toISOString(), { ...reply, seconds: ms / 1000 }];
  const all = [...turns, { sender: BOT, message: reply.model_output, sent_at, workings }];
  const isRecent = (index) => index >= all.length - TURNS_WITH_WORKINGS;
  return all.map((turn, index) => (isRecent(index) ? turn : { ...turn, workings: null }));
}

function workings({ candidates, model_input, reward_input, dropped, hit_limit, seconds }) {
  const scores = candidates.map(({ score }) => score);
  const place = scale(scores, 0.15);
  const row = ({ text, score }) =>
    h("li", h("div", h("span.score", format.decimal(score, 3)), bar(place(score))), spoken(text));
  const measure =
    reward_input == null
      ? "A score is the mean log-probability of its tokens: how sure the model was, and not how good it is."
      : "A score is the reward model's, and compares only with others on this chat. The highest wins.";
  // Nothing scores an endpoint's reply without a reward model.
  const isScored = reward_input != null || scores.some(Boolean);
  return [
    format.cuts(dropped, hit_limit).map((cut) => h("small.muted", cut)),
    fold(
      `${format.plural(candidates.length, "candidate")} in ${format.seconds(seconds)}, and what the model read`,
      isScored && [h("small.muted", measure), h("ol.candidates", candidates.map(row))],
      h("p", h("strong", "The model read")),
      h("pre", model_input),
      reward_input != null && [
        h("p", h("strong", "The reward model read")),
        h("pre", reward_input),
      ],
    ),
  ];
}
