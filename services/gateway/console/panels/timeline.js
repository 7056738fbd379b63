// The stages of a submission and their durations, from its facts.

import { bar } from "../charts.js";
import { fill, h } from "../dom.js";
import * as format from "../format.js";
import { card } from "../parts.js";

const TICK_MS = 1000;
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
const MILESTONES = {
  accepted: "Submitted",
  deactivate_requested: "Deactivated",
  redeploy_requested: "Redeploy requested",
  evaluate_requested: "Scoring requested",
  teardown_requested: "Teardown requested",
  service_lost: "Service found lost",
};

function steps(facts, { stage, status }) {
  const [all, attempts] = [[], new Map()];
  for (const fact of facts) {
    const attempt = attempts.get(fact.claim);
    if (fact.type === "claimed") {
      // A stage that waits is claimed again and again, and one row tells that.
      if (all.at(-1)?.state === "waiting" && all.at(-1).stage === fact.stage) all.pop();
      const note = fact.attempt > 1 && `attempt ${fact.attempt}`;
      all.push({
        name: format.STAGES[fact.stage],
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
        note: fact.code ?? attempt.note,
      });
    } else if (fact.type in MILESTONES) {
      const note = `by ${fact.developer_uid ?? fact.actor}${fact.reason ? `: ${fact.reason}` : ""}`;
      all.push({ name: MILESTONES[fact.type], start: fact.time, note, state: "milestone" });
    }
  }
  const last = all.at(-1);
  if (last.stage === stage && last.seconds == null) last.state = "running";
  else if (stage && last.state !== "waiting")
    all.push({ name: format.STAGES[stage], state: "due" });
  const ahead =
    status === "pending" && TO_DEPLOYED.includes(stage)
      ? TO_DEPLOYED.slice(TO_DEPLOYED.indexOf(stage) + 1)
      : [];
  return [...all, ...ahead.map((later) => ({ name: format.STAGES[later], state: "due" }))];
}

export function timeline(facts, record) {
  const all = steps(facts, record);
  const longest = Math.max(...all.map((step) => step.seconds ?? 0));
  const row = ({ name, note, start, seconds, state }) =>
    h(
      "li",
      { "data-state": state },
      h("span", name, " ", h("small.muted", note, state === "interrupted" && " interrupted")),
      seconds == null ? h("span") : bar(seconds / longest),
      state === "running"
        ? stopwatch(start)
        : h("span.number", seconds != null && format.seconds(seconds)),
      h(
        "time.muted.number.wide",
        start && { datetime: start, title: format.moment(start) },
        start && format.clock(start),
      ),
    );
  return card("Timeline", h("ol.timeline", all.map(row)));
}

function stopwatch(start) {
  const element = h("span.number");
  const tick = () => {
    fill(element, format.seconds(Math.max(0, Date.now() - new Date(start)) / 1000));
    setTimeout(() => element.isConnected && tick(), TICK_MS);
  };
  tick();
  return element;
}
