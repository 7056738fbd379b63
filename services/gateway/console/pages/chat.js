import { get, modelPath, post } from "../api.js";
import { bar, scale } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import {
  USER,
  bubble,
  characterFields,
  composer,
  spoken,
  thinking,
} from "../panels/conversation.js";
import { attempt, empty, field, fold, heading, notice, options } from "../parts.js";

// Feedback has a limit on its size, and the end of a conversation is what it is about.
const FEEDBACK_TURNS = 40;

export default async function chat({ query }) {
  const models = (await get("/v1/models")).data.filter(
    ({ id, submission_id }) => id === submission_id,
  );
  const top = heading("Chat", "Talk to a deployed model, and see every candidate that it wrote.");
  if (models.length === 0) {
    const submit = h("a.button.primary", { href: "/console/submit" }, "Submit a model");
    return [
      top,
      empty(
        "None of your models is deployed",
        "Submit one, or redeploy one that is inactive.",
        submit,
      ),
    ];
  }
  const asked = query.get("model");
  const wanted = models.find(({ id }) => id === asked)?.id;
  const model = h(
    "select",
    { value: wanted, onchange: restart },
    options(models.map(({ id }) => [id, id])),
  );
  const [turns, errors, character, box] = [
    h("div.turns", { role: "log" }),
    h("div"),
    characterFields(restart),
    composer(say),
  ];
  let conversation;

  function restart() {
    conversation = { ...character.begin(), started_at: new Date().toISOString() };
    fill(
      turns,
      conversation.chat_history.map((turn) => bubble(turn)),
    );
    box.suggest(character.openers());
  }

  async function say(message) {
    const [ours, id] = [conversation, model.value];
    const turn = { sender: USER, message, sent_at: new Date().toISOString() };
    const pending = [bubble(turn), thinking()];
    turns.append(...pending);
    let isAnswered = false;
    await attempt([box.button], errors, "There was no reply", async () => {
      const { bot_name, memory } = ours;
      const reply = await post(`${modelPath(id)}/chat`, {
        bot_name,
        memory,
        chat_history: [...ours.chat_history, turn],
      });
      isAnswered = true;
      if (ours !== conversation) return;
      const answer = {
        sender: bot_name,
        message: reply.candidates[0].text,
        sent_at: new Date().toISOString(),
      };
      ours.chat_history.push(turn, answer);
      const seconds = (new Date(answer.sent_at) - new Date(turn.sent_at)) / 1000;
      // Only the latest reply keeps its candidates open.
      for (const open of turns.querySelectorAll("details[open]")) open.open = false;
      turns.append(
        bubble(turn),
        bubble(answer, workings(reply, seconds), thumbs(id, ours, errors)),
      );
      box.suggest([]);
    });
    for (const element of pending) element.remove();
    box.element.scrollIntoView({ block: "nearest" });
    return isAnswered;
  }

  restart();
  const settings = h(
    "section.card",
    field("Model", model),
    character.element,
    h("button", { onclick: restart }, "Start again"),
  );
  const missing =
    asked &&
    !wanted &&
    notice("warn", `${asked} is not deployed`, h("p", "Another model is chosen below."));
  return [
    top,
    missing,
    h("div.columns.talk", settings, h("section.card", turns, errors, box.element)),
  ];
}

function workings({ candidates, model_input, reward_input, dropped, hit_limit }, seconds) {
  const place = scale(
    candidates.map(({ score }) => score),
    0.15,
  );
  const rows = candidates.map(({ text, score }) =>
    h("li", h("div", h("span.score", format.decimal(score, 3)), bar(place(score))), spoken(text)),
  );
  // Nothing scores an endpoint's reply without a reward model.
  const unranked = candidates.every(({ score }) => score === 0) ? "" : " by mean log-probability";
  const measure = reward_input == null ? unranked : " by reward score";
  const list = fold(
    `${format.plural(candidates.length, "candidate")}${measure}, in ${format.seconds(seconds)}`,
    h("ol.candidates", rows),
  );
  list.open = true;
  return [
    format.cuts(dropped, hit_limit).map((cut) => h("p.muted", cut)),
    list,
    fold(
      "What the model read",
      h("pre", model_input),
      reward_input != null && [h("h3", "And the reward model"), h("pre", reward_input)],
    ),
  ];
}

/** A conversation has one verdict, so a later thumb takes the place of an earlier one. */
function thumbs(id, { bot_name, started_at, chat_history }, errors) {
  const sofar = chat_history.slice(-FEEDBACK_TURNS);
  const button = (thumbs_up, label) => {
    const onclick = ({ target }) =>
      attempt([target], errors, "The feedback was not stored", async () => {
        await post(`/feedback/${encodeURIComponent(id)}`, {
          thumbs_up,
          bot_name,
          started_at,
          chat_history: sofar,
        });
        for (const other of document.querySelectorAll(".thumbs button"))
          other.setAttribute("aria-pressed", other === target);
      });
    return h("button.quiet", { onclick, "aria-pressed": "false" }, label);
  };
  return h("div.thumbs", button(true, "Thumbs up"), button(false, "Thumbs down"));
}
