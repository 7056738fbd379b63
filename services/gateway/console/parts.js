// What several pages are made of.

import { h } from "./dom.js";
import { withNames } from "./names.js";
import { paragraph } from "./wording.js";

export function heading(title, lede, ...actions) {
  document.title = `${title} · Tiltyard`;
  return h("div.heading", h("div", h("h1", title), h("p.muted", lede)), h("div.actions", actions));
}

export const card = (title, ...content) =>
  h("section.card", { "data-key": title }, h("h2", title), content);

/** `tone` is "good", "warn", "bad" or "plain". */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

/** Of a record, or of a row of the leaderboard. A deployed model may still be out of use. */
export function standing({ status, stage, takes_traffic, ...rest }) {
  if (stage === "delete") return ["being torn down", "warn"];
  if (status === "torndown") return ["torn down"];
  if (status !== "deployed") return [status, { pending: "warn", failed: "bad" }[status]];
  if (takes_traffic) return ["deployed", "good"];
  if (rest.under_safety_floor) return ["under the safety floor", "bad"];
  if (rest.on_trial_in) return ["on trial"];
  return [rest.admitted === false ? "not admitted" : "not in battles", "warn"];
}

export const statusBadge = (record) => badge(...standing(record));

export const empty = (title, advice, ...actions) =>
  h("section.card.empty", h("h2", title), h("p.muted", advice), h("div.actions", actions));

export const notice = (tone, title, ...content) =>
  h(
    `div.notice.${tone}`,
    { role: tone === "bad" ? "alert" : "status", "data-key": title },
    h("strong", title),
    content,
  );

/** One of the platform's sentences. */
export const said = (text) => paragraph(withNames(text));

/** The API gives one reason a line. */
export const refusal = (title, error) => notice("bad", title, error.message.split("\n").map(said));

export const warnings = (all = [], ...more) =>
  all.length > 0 && notice("warn", "Worth a look", all.map(said), more);

/** One that cannot be used now keeps its place and its focus, so that nothing moves. */
export const button = (text, onclick, { style, isOn = true, ...more } = {}) =>
  h(
    style ? `button.${style}` : "button",
    {
      type: "button",
      "data-key": text,
      onclick: isOn && onclick,
      "aria-disabled": !isOn && "true",
      ...more,
    },
    text,
  );

export const linkButton = (text, href, style) =>
  h(style ? `a.button.${style}` : "a.button", { href }, text);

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

/** For a table that can be wider than the screen. */
export const scrolling = (name, table) =>
  h("div.scrolls", { role: "group", tabindex: 0, "aria-label": name }, table);

export const letter = (index) => h("span.letter", String.fromCharCode("A".charCodeAt(0) + index));

export function confirmed(question, consequence, verb, ...fields) {
  return new Promise((answer) => {
    const onclose = () => {
      dialog.remove();
      answer(dialog.returnValue === "yes");
    };
    const onsubmit = (event) => {
      event.preventDefault();
      dialog.close("yes");
    };
    const buttons = [button("Cancel", () => dialog.close("no")), h("button.primary", verb)];
    const dialog = h(
      "dialog.card",
      { onclose, "aria-label": question },
      h("h2", question),
      h("p.muted", consequence),
      h("form.stack", { onsubmit }, fields, h("div.actions", buttons)),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
