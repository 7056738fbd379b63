// What several pages are made of.

import { fill, h } from "./dom.js";
import { sentence } from "./format.js";

export const submissionPage = (id) => `/console/submissions/${encodeURIComponent(id)}`;

export function heading(title, lede, ...actions) {
  document.title = `${title} · Tiltyard`;
  return h("div.heading", h("div", h("h1", title), h("p.muted", lede)), h("div.actions", actions));
}

export const card = (title, ...content) => h("section.card", h("h2", title), content);

export const badge = (status) =>
  h("span.badge", { "data-status": status }, status === "torndown" ? "torn down" : status);

export const empty = (title, advice, ...actions) =>
  h("section.card.empty", h("h2", title), h("p.muted", advice), h("div.actions", actions));

export const notice = (kind, title, ...content) =>
  h(
    `div.notice.${kind}`,
    { role: kind === "bad" ? "alert" : "status" },
    h("strong", title),
    content,
  );

/** The API gives one reason a line. */
export const refusal = (title, error) =>
  notice(
    "bad",
    title,
    error.message.split("\n").map((line) => h("p", /^\S+:/.test(line) ? line : sentence(line))),
  );

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small.muted", hint));

export const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs
      .filter(([, value]) => value != null)
      .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

export const tile = (name, value, note) =>
  h("div.tile", h("span.muted", name), h("strong", value), h("small.muted", note));

export const fold = (summary, ...content) => h("details", h("summary", summary), content);

/** Keeps `controls` from being used again until `work` is done, and shows its failure in `place`. */
export async function attempt(controls, place, failure, work) {
  const used = controls.filter((control) => !control.disabled);
  for (const control of used) control.disabled = true;
  fill(place);
  try {
    await work();
  } catch (error) {
    fill(place, refusal(failure, error)).scrollIntoView({ block: "nearest" });
  } finally {
    for (const control of used) control.disabled = false;
  }
}

export function confirmed(question, consequence, verb) {
  return new Promise((answer) => {
    const close = (value) => () => dialog.close(value);
    const onclose = () => {
      dialog.remove();
      answer(dialog.returnValue === "yes");
    };
    const dialog = h(
      "dialog.card",
      { onclose },
      h("h2", question),
      h("p.muted", consequence),
      h(
        "div.actions",
        h("button", { onclick: close("no") }, "Cancel"),
        h("button.primary", { onclick: close("yes") }, verb),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
