import { get } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { attempt, badge, empty, heading, submissionPage } from "../parts.js";

export default async function submissions({ me }) {
  let page = await get("/submissions");
  const submit = () => h("a.button.primary", { href: "/console/submit" }, "Submit a model");
  const lede = me.admin ? "Every developer's models, newest first." : "Your models, newest first.";
  if (page.records.length === 0) {
    const advice =
      "Give a model's Hugging Face name, and Tiltyard quantizes, deploys, checks and scores it.";
    return [
      heading("Submissions", lede),
      empty("Nothing has been submitted yet", advice, submit()),
    ];
  }

  const [body, errors] = [h("tbody"), h("div")];
  const onclick = () =>
    attempt([older], errors, "Older submissions cannot be shown", async () => {
      page = await get(`/submissions?before=${encodeURIComponent(page.next_before)}`);
      append();
    });
  const older = h("button", { onclick }, "Show older");
  function append() {
    body.append(...page.records.toReversed().map(row));
    if (!page.next_before) older.remove();
  }
  const more = h("div.more", older);
  append();
  const head = h(
    "tr",
    h("th", "Model"),
    h("th", "Status"),
    h("th.wide", "Developer"),
    h("th.number.wide", "Rating"),
    h("th.number.wide", "Submitted"),
  );
  return [
    heading("Submissions", lede, submit()),
    h("section.card.flush", h("table", h("thead", head), body), more),
    errors,
  ];
}

const row = (record) =>
  h(
    "tr",
    h(
      "td.model",
      h("a", { href: submissionPage(record.submission_id) }, record.display_name),
      h("small.muted", record.language_model),
    ),
    h(
      "td",
      badge(record.status),
      h("small.muted.below.wide", record.failure?.code ?? format.STAGES[record.stage]),
    ),
    h("td.wide", record.developer_uid),
    h("td.number.wide", format.rating(record.celo_rating)),
    h("td.number.wide.muted", format.moment(record.timestamp)),
  );
