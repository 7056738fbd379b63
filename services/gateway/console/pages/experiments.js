import { get } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { keepCurrent, refreshPage } from "../live.js";
import { learnNames } from "../names.js";
import { contenderName, experimentPage, experimentTitle, phaseBadge } from "../panels/race.js";
import { button, empty, heading, linkButton } from "../parts.js";

const ROWS_AT_ONCE = 50;
const ADVICE =
  "Name your checkpoints, or the settings to try. They answer the same chats, a judge compares the replies, and it stops as soon as it knows which to ship.";

export default async function experiments() {
  const list = h("div.stack");
  const start = () => linkButton("Start an experiment", "/console/experiments/new", "primary");
  let limit = ROWS_AT_ONCE;

  function showOlder() {
    limit += ROWS_AT_ONCE;
    refreshPage();
  }

  await keepCurrent(async () => {
    const all = (await get("/experiments")).experiments.toReversed();
    const shown = all.slice(0, limit);
    await learnNames(shown.flatMap(({ contenders }) => contenders.map((one) => one.submission_id)));
    const head = h(
      "tr",
      h("th", "Experiment"),
      h("th", "Result"),
      h("th.number.wide", "Replies"),
      h("th.number.wide", "Started"),
    );
    update(
      list,
      all.length === 0
        ? empty("Which model should you ship?", ADVICE, start())
        : h(
            "section.card.flush",
            h("table", h("thead", head), h("tbody", shown.map(row))),
            all.length > limit && h("div.more", button("Show older", showOlder)),
          ),
    );
  });
  return [heading("Experiments", "Compare models and settings on your own chats.", start()), list];
}

function row(experiment) {
  const { experiment_id: id, contenders, pick, judge } = experiment;
  return h(
    "tr",
    { "data-key": id },
    h(
      "td.model",
      h(
        "span.name",
        h("strong", h("a", { href: experimentPage(id) }, experimentTitle(experiment))),
      ),
      h(
        "small.muted.below",
        `${format.plural(contenders.length, "contender")}, judged by ${judge}`,
      ),
    ),
    h("td", phaseBadge(experiment), h("small.muted.below", pick && contenderName(contenders[0]))),
    h("td.number.wide", format.count(experiment.replies)),
    h("td.number.wide.muted", format.moment(experiment.created_at)),
  );
}
