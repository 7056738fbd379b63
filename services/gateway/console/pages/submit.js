import { deployedModels, get, modelPath, post } from "../api.js";
import { fill, h } from "../dom.js";
import { change, keepForm, pointAt } from "../forms.js";
import { keepCurrent, patiently } from "../live.js";
import { learnNames, shortName, submissionPage } from "../names.js";
import { outcome } from "../outcome.js";
import { preview } from "../panels/preview.js";
import { specFields } from "../panels/spec-form.js";
import { keepWarnings } from "../panels/warnings.js";
import { button, heading, notice } from "../parts.js";
import { kept } from "../work.js";

export default async function submit({ me, query }) {
  const from = query.get("from");
  const [presets, earlier] = await patiently(() =>
    Promise.all([get("/presets"), from ? get(`${modelPath(from)}?logs=false`) : {}]),
  );
  const [result, previewed] = [outcome(), h("div.stack.previewed", preview(null))];
  const form = h("form.stack", { onsubmit });
  const fields = specFields(form, presets, earlier);
  const draft = kept(`submit.${from ?? "new"}`, fields.values);
  // While the platform may have this form already, `id` is the one under which it was sent.
  const unconfirmed = kept(`submitting.${from ?? "new"}`);
  let edits = 0;

  // An admin who resubmits a developer's model does so for that developer.
  const developer_uid = earlier.developer_uid ?? me.developer_uid;
  const target = (dry_run) => `/models/submit?${new URLSearchParams({ dry_run, developer_uid })}`;

  async function onPreview() {
    const words = { doing: "Reading the model's small files", failure: "There is no preview" };
    const error = await result.attempt(words, async () => {
      const asked = edits;
      const answer = await post(target(true), fields.read());
      if (asked !== edits) return "The form has changed meanwhile, so preview it again.";
      fill(previewed, preview(answer)).classList.remove("stale");
      previewed.scrollIntoView({ block: "start" });
      return null;
    });
    pointAt(form, error);
  }

  async function onsubmit(event) {
    event.preventDefault();
    const error = await result.attempt(
      {
        doing: "Submitting",
        failure: "Nothing was submitted",
        wasInDoubt: unconfirmed.value.id != null,
      },
      async () => {
        const [spec, id] = [fields.read(), unconfirmed.value.id ?? randomId()];
        unconfirmed.save({ id });
        const record = await result.deliver(target(false), spec, {
          headers: { "Idempotency-Key": id },
        });
        unconfirmed.discard();
        keepWarnings(record.submission_id, record.warnings);
        location.assign(submissionPage(record.submission_id));
      },
    );
    if (error && !error.isInDoubt) unconfirmed.discard();
    pointAt(form, error);
  }

  function reset() {
    form.reset();
    const blanks = Object.keys(draft.value).map((name) => [name, ""]);
    change(form, { ...Object.fromEntries(blanks), ...fields.values });
  }

  const buttons = [
    h("button.primary", "Submit model"),
    button("Preview", onPreview),
    button("Reset the form", reset, { style: "quiet" }),
  ];
  fill(form, fields.element, h("div.actions", buttons), result.element);
  keepForm(form, draft, fields.adapt);
  form.addEventListener("input", ({ target }) => {
    edits += 1;
    // A token has to be typed again after a reload, and makes no other submission.
    if (target.type !== "password") unconfirmed.discard();
    if (previewed.querySelector(".facts")) previewed.classList.add("stale");
  });
  if (unconfirmed.value.id) {
    const advice = "Submit it again as it is to find out. That makes no second submission.";
    result.tell(notice("warn", "It is not known whether this was submitted", h("p", advice)));
  }
  await keepCurrent(async () => {
    const ids = [...new Set([...(await deployedModels()).ids, ...(earlier.blend ?? [])])];
    await learnNames([...ids, from]);
    fields.showMembers(ids, draft.value);
  });

  const lede = from
    ? `Filled in from ${shortName(from)}. This makes a new submission.`
    : "It is deployed, stress-checked and scored, and then it battles.";
  return [
    heading(from ? "Resubmit model" : "Submit a model", lede),
    h("div.columns.even", form, previewed),
  ];
}

/** `crypto.randomUUID` is missing on plain HTTP beyond loopback. */
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
