import { deployedModels, download, get, modelPath } from "../api.js";
import { bar } from "../charts.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { keepCurrent } from "../live.js";
import { learnNames } from "../names.js";
import { outcome } from "../outcome.js";
import { PROMOTION } from "../panels/orders.js";
import {
  contenderName,
  experimentTitle,
  phaseBadge,
  race,
  withContenders,
} from "../panels/race.js";
import { report } from "../panels/report.js";
import { keptWarnings } from "../panels/warnings.js";
import { button, card, confirmed, heading, linkButton, notice, said } from "../parts.js";

const ERASURE =
  "This stops it, erases its chats and replies, and tears down the models that it submitted, unless they are promoted or pinned. Its figures stay.";
const RESUMING = "Start the same experiment again, and it goes on from the replies that it has.";

export default async function experiment({ me, id }) {
  const path = `/experiments/${id}`;
  const [top, body, result] = [h("div.stack"), h("div.stack"), outcome()];
  // The report changes only with the verdict.
  let known = {};

  async function order(question, consequence, verb, target) {
    if (!(await confirmed(question, consequence, verb))) return;
    await result.attempt({ doing: "Asking", failure: "Nothing was changed" }, async () => {
      await result.deliver(target);
    });
  }

  function buttons(now, champion) {
    const [leader, isKept] = [now.contenders[0], !["erasing", "erased"].includes(now.status)];
    const promote = () => {
      const [name, caution] = [
        contenderName(leader),
        now.pick ? "" : "The evidence does not back it yet. ",
      ];
      order(
        `Promote ${name}?`,
        caution + PROMOTION,
        "Promote",
        `${modelPath(leader.submission_id)}/promote`,
      );
    };
    const erase = () => order("Erase this experiment?", ERASURE, "Erase", `${path}/teardown`);
    const save = () =>
      result.attempt({ failure: "Nothing was saved" }, () =>
        download(`${path}/report`, `${id}.html`),
      );
    const mayPromote = now.outcome != null && isKept && champion !== leader.submission_id;
    return [
      me.admin &&
        button("Promote the leader", promote, { style: now.pick && "primary", isOn: mayPromote }),
      button("Save the report", save, { isOn: now.outcome != null }),
      linkButton("Start another", "/console/experiments/new"),
      button("Erase", erase, { style: "danger", isOn: isKept }),
    ];
  }

  await keepCurrent(async () => {
    const [now, { champion }] = await Promise.all([get(path), deployedModels()]);
    const version = [now.status, now.outcome, now.replies].join();
    if (known.version !== version)
      known = { version, details: now.outcome && (await get(`${path}/details`)) };
    await learnNames(now.contenders.map((one) => one.submission_id));
    const lede = [
      phaseBadge(now),
      ` Started ${format.moment(now.created_at)}, and judged by ${now.judge}.`,
    ];
    update(top, heading(experimentTitle(now), lede), h("div.actions", buttons(now, champion)));
    update(
      body,
      keptWarnings(id),
      now.outcome ? verdict(now, champion, me) : progress(now),
      now.contenders.length > 0 && race(now),
      known.details && report(now, known.details),
    );
  });
  return [top, result.element, body];
}

function progress({ status, failure, activity, seconds_left, contenders, ...counts }) {
  if (failure) return notice("bad", "It failed", said(failure), h("p", RESUMING));
  if (status === "created") return notice("warn", "Its start was cut short", h("p", RESUMING));
  if (status !== "running") return null;
  const { replies, max_replies, chats_played, chats } = counts;
  const left = seconds_left == null ? "" : ` The rest would take ${format.seconds(seconds_left)}.`;
  return card(
    "Progress",
    bar(Math.max(replies / max_replies, chats_played / chats)),
    activity && said(withContenders(activity, contenders)),
    h(
      "small.muted",
      `${format.plural(replies, "reply", "replies")} to ${chats_played} of ${format.plural(chats, "chat")}.${left} It stops as soon as it knows.`,
    ),
  );
}

function verdict({ summary, contenders, pick }, champion, me) {
  const [first, ...rest] = summary.map((text) => said(withContenders(text, contenders)));
  const next =
    champion === contenders[0].submission_id
      ? `${contenderName(contenders[0])} is the champion now.`
      : pick && !me.admin && "An admin can promote it to champion.";
  return h("section.card.finding", first, rest, next && h("p", { role: "status" }, h("b", next)));
}
