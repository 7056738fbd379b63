// The stages of a submission and their durations, from its facts.

import { bar } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { withNames } from "../names.js";
import { card } from "../parts.js";
import { STAGES, plain } from "../wording.js";

const TO_DEPLOYED = ["quantize", "deploy", "stress_check"];
// The facts that end an attempt. A worker may report others on its way.
const ENDINGS = {
  quantized: "done",
  service_ready: "done",
  stress_passed: "done",
  scored: "done",
  service_stopped: "done",
  deleted: "done",
  failed: "failed",
  waiting: "waiting",
  yielded: "interrupted",
};
// A dot's colour alone would not tell these.
const SAID_STATES = ["interrupted", "failed", "waiting", "running"];
const MILESTONES = {
  accepted: "Submitted",
  deactivate_requested: "Deactivated",
  redeploy_requested: "Redeploy requested",
  evaluate_requested: "Scoring requested",
  teardown_requested: "Teardown requested",
  service_lost: "Service found lost",
  retired: "Retired by the votes",
  crowned: "Made champion by the votes",
  promoted: "Promoted to champion",
  promotion_ended: "Promotion ended",
};

/** Its name and a note, or nothing for a fact that is no milestone. */
function milestone(fact) {
  const by = `by ${fact.developer_uid ?? fact.actor}${fact.reason ? `: ${plain(fact.reason)}` : ""}`;
  switch (fact.type) {
    case "retired": {
      const rival = withNames(fact.rival ?? "the field");
      const ratings = `${format.rating(fact.rating)} against ${format.rating(fact.field_rating)}`;
      return [
        MILESTONES.retired,
        `surely worse than ${rival}: ${ratings}, after ${format.plural(fact.battles, "battle")}`,
      ];
    }
    case "crowned":
      return [MILESTONES.crowned, `after ${format.plural(fact.battles, "battle")}`];
    case "pin_changed":
      return [fact.pinned ? "Pinned" : "Unpinned", by];
    case "admission_changed":
      return [fact.admitted ? "Admitted to open battles" : "Withdrawn from open battles", by];
    default:
      return fact.type in MILESTONES && [MILESTONES[fact.type], by];
  }
}

function steps(facts, { stage, status }) {
  const [all, attempts] = [[], new Map()];
  for (const fact of facts) {
    const attempt = attempts.get(fact.claim);
    if (fact.type === "claimed") {
      // A stage that waits is claimed again and again, and one row tells that.
      if (all.at(-1)?.state === "waiting" && all.at(-1).stage === fact.stage) all.pop();
      const note = fact.attempt > 1 && `attempt ${fact.attempt}`;
      all.push({
        name: STAGES[fact.stage],
        stage: fact.stage,
        start: fact.time,
        note,
        state: "interrupted",
      });
      attempts.set(fact.id, all.at(-1));
    } else if (attempt && fact.type in ENDINGS) {
      const seconds = (new Date(fact.time) - new Date(attempt.start)) / 1000;
      Object.assign(attempt, {
        seconds,
        state: ENDINGS[fact.type],
        note: fact.code?.replaceAll("_", " ") ?? attempt.note,
      });
    } else if (milestone(fact)) {
      const [name, note] = milestone(fact);
      all.push({ name, start: fact.time, note, state: "milestone" });
    }
  }
  const last = all.findLast((step) => step.stage) ?? {};
  if (last.stage === stage && last.seconds == null)
    Object.assign(last, {
      state: "running",
      seconds: Math.max(0, Date.now() - new Date(last.start)) / 1000,
    });
  else if (stage && last.state !== "waiting") all.push({ name: STAGES[stage], state: "due" });
  const ahead =
    status === "pending" && TO_DEPLOYED.includes(stage)
      ? TO_DEPLOYED.slice(TO_DEPLOYED.indexOf(stage) + 1)
      : [];
  return [...all, ...ahead.map((later) => ({ name: STAGES[later], state: "due" }))];
}

export function timeline(facts, record) {
  const all = steps(facts, record);
  const longest = Math.max(...all.map((step) => step.seconds ?? 0));
  const row = ({ name, note, start, seconds, state }) =>
    h(
      "li",
      { "data-state": state },
      h("span", name, " ", h("small.muted", note, SAID_STATES.includes(state) && ` (${state})`)),
      seconds == null ? h("span") : bar(seconds / longest),
      h("span.number", seconds != null && format.seconds(seconds)),
      h(
        "time.muted.number.wide",
        start && { datetime: start, title: format.moment(start) },
        start && format.clock(start),
      ),
    );
  return card("Timeline", h("ol.timeline", all.map(row)));
}
