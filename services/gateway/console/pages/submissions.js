import { get } from "../api.js";
import { h, update } from "../dom.js";
import * as format from "../format.js";
import { keepCurrent, refreshPage } from "../live.js";
import { learnNames, modelName } from "../names.js";
import { button, empty, heading, linkButton, statusBadge } from "../parts.js";
import { STAGES, plain } from "../wording.js";

export default async function submissions({ me }) {
  const list = h("div.stack");
  const submit = () => linkButton("Submit a model", "/console/submit", "primary");
  let pages = 1;

  function showOlder() {
    pages += 1;
    refreshPage();
  }

  await keepCurrent(async () => {
    const records = [];
    let before = "";
    for (let page = 0; page < pages && before != null; page++) {
      const older = await get(`/submissions?${new URLSearchParams({ before })}`);
      records.push(...older.records.toReversed());
      before = older.next_before;
    }
    await learnNames(records.map((record) => record.submission_id));
    const advice =
      "Give a model's Hugging Face name, and Tiltyard quantizes, deploys, checks and scores it.";
    update(
      list,
      records.length === 0
        ? empty("Nothing has been submitted yet", advice, submit())
        : h(
            "section.card.flush",
            table(records),
            before && h("div.more", button("Show older", showOlder)),
          ),
    );
  });
  const lede = me.admin ? "Every developer's models, newest first." : "Your models, newest first.";
  return [heading("Submissions", lede, submit()), list];
}

function table(records) {
  const head = h(
    "tr",
    h("th", "Model"),
    h("th", "Status"),
    h("th.wide", "Developer"),
    h("th.number.wide", "Rating"),
    h("th.number.wide", "Submitted"),
  );
  return h("table", h("thead", head), h("tbody", records.map(row)));
}

function row(record) {
  const { submission_id: id, failure, stage } = record;
  return h(
    "tr",
    { "data-key": id },
    h("td.model", modelName(id, { isLinked: true }), h("small.muted.below", id)),
    h(
      "td",
      statusBadge(record),
      h("small.muted.below", STAGES[stage] ?? (failure && `${plain(failure.stage)} failed`)),
    ),
    h("td.wide", record.developer_uid),
    h("td.number.wide", format.rating(record.celo_rating)),
    h("td.number.wide.muted", format.moment(record.timestamp)),
  );
}
