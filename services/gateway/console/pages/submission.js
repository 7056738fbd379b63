import { follow, get, modelPath, post } from "../api.js";
import { bar, ratingOverTime } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { liveLog } from "../panels/log.js";
import { recordCard } from "../panels/record.js";
import { scores } from "../panels/scores.js";
import { timeline } from "../panels/timeline.js";
import { attempt, badge, card, confirmed, heading, notice, tile } from "../parts.js";

// A retry or a score changes the record without a change of status, so lines cause a look too.
const SETTLE_MS = 300;

const ORDERS = [
  { verb: "Deactivate", path: "deactivate", when: ({ status }) => status === "deployed" },
  {
    verb: "Redeploy",
    path: "redeploy",
    // The size is known once the model has been stored.
    when: ({ status, stage, model_size }) =>
      ["inactive", "failed"].includes(status) && stage !== "delete" && model_size != null,
  },
  {
    verb: "Score again",
    path: "evaluate",
    when: ({ status, stage }) => status === "deployed" && !stage,
  },
  {
    verb: "Tear down",
    path: "teardown",
    when: ({ status, stage }) => status !== "torndown" && stage !== "delete",
    warning:
      "This stops the model and deletes its stored files, for good. Its record, log and votes stay.",
  },
];

const FAULTS = {
  submitter: "The submission needs a change.",
  operator: "This is for the operator to put right.",
  passing: "The fault may have passed.",
};

export default async function submission({ id }) {
  const path = modelPath(id);
  const [top, errors, trouble, stages, measures, details] = Array.from({ length: 6 }, () =>
    h("div.stack"),
  );
  const [tiles, log] = [h("div.tiles"), liveLog()];
  const redraw = redrawer();
  let [timer, latest] = [null, 0];

  async function refresh() {
    const turn = ++latest;
    const [{ facts }, { points }, { record, ...scored }] = await Promise.all(
      ["history", "ratings", "scores"].map((part) => get(`${path}/${part}`)),
    );
    if (turn !== latest) return;
    const rating = points.at(-1)?.rating;
    redraw(top, [record.status, record.stage], () => title(record, order));
    redraw(trouble, [record.failure, record.waiting], () => troubles(record));
    redraw(tiles, [record, rating], () => record.model_size && summary(record, rating));
    redraw(stages, [facts, record.stage], () => timeline(facts, record));
    redraw(measures, [points, scored, record.model_eval_status], () => [
      ratingCard(points),
      scores(record, scored),
    ]);
    redraw(details, record, () => [stressCard(record.stress_check), recordCard(record)]);
  }

  function refreshSoon() {
    timer ??= setTimeout(() => {
      timer = null;
      // The log says when the connection is lost, and the next event looks again.
      refresh().catch(() => {});
    }, SETTLE_MS);
  }

  async function order({ verb, path: action, warning }, button) {
    if (warning && !(await confirmed(`${verb} ${id}?`, warning, verb))) return;
    await attempt([button], errors, "Nothing was changed", () =>
      post(`${path}/${action}`).then(refresh),
    );
  }

  await refresh();
  const line = (entry) => {
    log.add(entry);
    refreshSoon();
  };
  follow(`${path}/events`, {
    line,
    record: refreshSoon,
    progress: log.progress,
    connected: log.connected,
  });
  return [
    top,
    errors,
    trouble,
    tiles,
    h("div.columns", h("div.stack", stages, log.element, measures), details),
  ];
}

/** Draws a part only when what it shows has changed, so that focus and open folds survive. */
function redrawer() {
  const shown = new Map();
  return (place, state, draw) => {
    const now = JSON.stringify(state);
    if (shown.get(place) !== now) fill(place, draw());
    shown.set(place, now);
  };
}

function title(record, order) {
  const id = encodeURIComponent(record.submission_id);
  const buttons = ORDERS.filter(({ when }) => when(record)).map((one) =>
    h(
      one.warning ? "button.danger" : "button",
      { onclick: ({ target }) => order(one, target) },
      one.verb,
    ),
  );
  return heading(
    record.display_name,
    [badge(record.status), ` due to ${record.status_reason}`],
    record.status === "deployed" &&
      h("a.button.primary", { href: `/console/chat?model=${id}` }, "Chat"),
    // The form is for weights.
    record.submission_type === "basic" &&
      h("a.button", { href: `/console/submit?from=${id}` }, "Resubmit model"),
    buttons,
  );
}

function troubles({ failure, waiting }) {
  const explain = (kind, headline, { message, remedy, code }, blame) =>
    notice(
      kind,
      headline,
      h(
        "p",
        format.sentence(
          message.endsWith(remedy) ? message.slice(0, message.length - remedy.length) : message,
        ),
      ),
      h("p", h("b", "What to do: "), remedy, "."),
      h("small", h("code", code), " · ", blame),
    );
  return [
    failure && explain("bad", `${failure.stage} failed`, failure, FAULTS[failure.fault]),
    waiting && explain("warn", `${waiting.stage} is waiting`, waiting, "It goes on by itself."),
  ];
}

const summary = (record, rating) => [
  tile(
    "Rating",
    format.rating(rating?.rating),
    rating ? format.range(rating) : "no battles yet",
  ),
  tile(
    "Wins",
    format.percent(rating?.win_ratio),
    rating ? `of ${format.plural(rating.battles, "battle")}` : "no battles yet",
  ),
  tile(
    "Median latency",
    format.seconds(record.stress_check?.percentiles[50]),
    record.best_of && `best of ${record.best_of}`,
  ),
  kindTile(record),
];

function kindTile({ endpoint, usage, blend, model_size, quantization }) {
  if (endpoint) {
    const tokens = (usage?.prompt_tokens ?? 0) + (usage?.completion_tokens ?? 0);
    return tile("Tokens used", format.count(tokens), `in ${format.plural(usage?.requests ?? 0, "request")}`);
  }
  if (blend.length) return tile("Members", format.count(blend.length), "a random one answers");
  return tile("Parameters", model_size, quantization === "none" ? "unrounded" : `stored as ${quantization}`);
}

const ratingCard = (points) =>
  points.length > 1 && card("Rating over time", ratingOverTime(points));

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
  const note = `${check.requests} requests in turn took ${format.seconds(check.mean)} on average. Of ${check.concurrent_requests} at once, the slowest took ${format.seconds(check.concurrent_slowest)}.`;
  return card("Stress check", h("ul.percentiles", rows), h("small.muted", note));
}
