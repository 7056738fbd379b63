import { deployedModels, get, modelPath } from "../api.js";
import { bar, ratingOverTime } from "../charts.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { follow, keepCurrent, refreshPage } from "../live.js";
import { differences, idsIn, learnNames, shortName, withNames } from "../names.js";
import { outcome } from "../outcome.js";
import { liveLog } from "../panels/log.js";
import { orders } from "../panels/orders.js";
import { experimentPage } from "../panels/race.js";
import { recordCard } from "../panels/record.js";
import { scores } from "../panels/scores.js";
import { timeline } from "../panels/timeline.js";
import { keptWarnings } from "../panels/warnings.js";
import {
  badge,
  button,
  card,
  heading,
  linkButton,
  notice,
  said,
  statusBadge,
  tile,
} from "../parts.js";
import { plain, prose } from "../wording.js";

/** That of a status which the pipeline came to by itself. */
const USUAL_REASON = "DeploymentManager action";
const FAULTS = {
  submitter: "The submission needs a change.",
  operator: "This is for the operator to put right.",
  passing: "The fault may have passed.",
};

export default async function submission({ me, id }) {
  const path = modelPath(id);
  const [top, state, stages, measures, details] = Array.from({ length: 5 }, () => h("div.stack"));
  const [result, log] = [outcome(), liveLog()];
  // The samples are long, so they are read again only when the scores change.
  let scored = {};

  await keepCurrent(async () => {
    const [record, { facts }, board, thumbs, { champion }] = await Promise.all([
      get(`${path}?logs=false`),
      get(`${path}/history`),
      ratings(path),
      // No item is older than the first, so these are only the counts.
      get(`/feedback/${encodeURIComponent(id)}?before=1`),
      deployedModels(),
    ]);
    if (JSON.stringify(record.scores) !== JSON.stringify(scored.record?.scores))
      scored = await get(`${path}/scores`);
    await learnNames([
      id,
      ...record.blend,
      ...idsIn(record.status_reason),
      ...facts.map((fact) => fact.rival),
    ]);
    update(
      top,
      title(record, champion === id),
      h("div.actions", links(record), orders(record, facts, me, result)),
      reason(record),
    );
    update(
      state,
      troubles(record),
      keptWarnings(id),
      record.model_size && h("div.tiles", summary(record, board, thumbs)),
    );
    update(stages, timeline(facts, record));
    update(measures, ratingCard(board), scores(record, scored));
    update(details, stressCard(record.stress_check), recordCard(record));
  });
  follow(`${path}/events`, {
    line: log.add,
    record: refreshPage,
    progress: log.progress,
    connected: log.connected,
  });
  return [
    top,
    result.element,
    state,
    h("div.columns", h("div.stack", stages, log.element, measures), details),
  ];
}

/** By people's votes, or without any by the first judge that has battles of it. */
async function ratings(path) {
  const on = (board) => get(`${path}/ratings?${new URLSearchParams(board)}`);
  const people = await on({});
  if (people.points.length > 0) return people;
  const counting = await on({ board: "judged" });
  if (counting.points.length > 0 || !counting.judge) return counting;
  for (const judge of Object.keys((await get("/ratings?board=judged")).judges)) {
    const other = await on({ judge });
    if (other.points.length > 0) return other;
  }
  return people;
}

function title(record, isChampion) {
  const id = record.submission_id;
  return heading(shortName(id), [
    h("span.differences", differences(id, Infinity)),
    statusBadge(record),
    isChampion && [" ", badge("champion", "warn")],
  ]);
}

/** It goes below the buttons, which a long reason would otherwise move. */
function reason({ status, status_reason, on_trial_in: trial }) {
  const experiment = trial && h("a", { href: experimentPage(trial) }, "an experiment");
  return h(
    "div.muted.reason",
    status_reason !== USUAL_REASON && prose(`It is ${status} due to ${withNames(status_reason)}.`),
    trial && [" It belongs to ", experiment, ", and takes no open battles until it is promoted."],
  );
}

function links({ submission_id, status }) {
  const id = encodeURIComponent(submission_id);
  return [
    status === "deployed"
      ? linkButton("Chat", `/console/chat?model=${id}`, "primary")
      : button("Chat", null, { isOn: false }),
    linkButton("Resubmit model", `/console/submit?from=${id}`),
  ];
}

function troubles({ failure, waiting }) {
  const explain = (tone, verb, { stage, message, remedy }, blame) =>
    notice(
      tone,
      `${plain(stage)} ${verb}`,
      said(message.endsWith(remedy) ? message.slice(0, -remedy.length).trim() : message),
      h("p", h("b", "What to do: "), prose(remedy), "."),
      h("small", blame),
    );
  return [
    failure && explain("bad", "failed", failure, FAULTS[failure.fault]),
    waiting && explain("warn", "is waiting", waiting, "It goes on by itself."),
  ];
}

function summary(record, { points, judge }, { thumbs_up, thumbs_down }) {
  const rating = points.at(-1)?.rating;
  const battles = rating && `of ${format.plural(rating.battles, "battle")}, with a tie as half`;
  return [
    tile(
      "Rating",
      format.rating(rating?.rating),
      rating ? `${format.range(rating)}, by ${judge ?? "people"}` : "no battles yet",
    ),
    tile("Wins", format.percent(rating?.win_ratio), battles ?? "no battles yet"),
    tile("Thumbs", format.thumbs(thumbs_up, thumbs_down), "on whole chats"),
    tile("Reply length", format.count(record.mean_reply_characters), "characters, on average"),
    tile(
      "Median latency",
      format.seconds(record.stress_check?.percentiles[50]),
      record.best_of && `best of ${record.best_of}`,
    ),
    kindTile(record),
  ];
}

function kindTile({ endpoint, usage, blend, model_num_parameters, quantization }) {
  if (endpoint) {
    const tokens = (usage?.prompt_tokens ?? 0) + (usage?.completion_tokens ?? 0);
    return tile(
      "Tokens used",
      format.count(tokens),
      `in ${format.plural(usage?.requests ?? 0, "request")}`,
    );
  }
  if (blend.length) return tile("Members", format.count(blend.length), "a random one answers");
  return tile(
    "Parameters",
    format.parameters(model_num_parameters),
    quantization === "none" ? "unrounded" : `stored as ${quantization}`,
  );
}

const ratingCard = ({ points }) =>
  points[0]?.rating.battles < points.at(-1)?.rating.battles &&
  card("Rating over time", ratingOverTime(points));

function stressCard(check) {
  if (!check) return null;
  const percentiles = Object.entries(check.percentiles);
  const slowest = Math.max(...percentiles.map(([, seconds]) => seconds));
  const rows = percentiles.map(([percent, seconds]) =>
    h(
      "li",
      h("span.muted", `p${percent}`),
      bar(seconds / slowest),
      h("span", format.seconds(seconds)),
    ),
  );
  const note = `Half of the requests were quicker than p50, and so on. ${format.plural(check.requests, "request")} in turn took ${format.seconds(check.mean)} on average. Of ${check.concurrent_requests} at once, the slowest took ${format.seconds(check.concurrent_slowest)}.`;
  return card("Stress check", h("ul.percentiles", rows), h("small.muted", note));
}
