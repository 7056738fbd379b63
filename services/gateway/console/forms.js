// Forms. A control is named as its field is in a request, so that a refusal finds its way to it.

import { h, update } from "./dom.js";
import { modelName } from "./names.js";
import { label, subject } from "./wording.js";

/** A refusal of one field, in the form of the platform's own. */
export const problem = (name, text) => new Error(`${name}: ${text}`);

export const field = (control, hint, text = label(control.name)) =>
  h("div.field", h("label", h("span", text), control), hint && h("small.muted", hint));

export const input = (name, more) =>
  h("input", { name, spellcheck: "false", autocapitalize: "off", autocomplete: "off", ...more });

/** What is typed into it is never kept. */
export const secret = (name) => input(name, { type: "password", autocomplete: "new-password" });

export const options = (pairs) => pairs.map(([value, text]) => h("option", { value }, text));

export const select = (name, pairs, more) => h("select", { name, ...more }, options(pairs));

export const checkbox = (name, text, more) =>
  h("label.check", h("input", { type: "checkbox", name, ...more }), text);

/** A box to tick for each model, which is named `group.ID`. */
export function modelPicker(group, legend) {
  const list = h("div.picks");
  const row = (values) => (id) => {
    const name = `${group}.${id}`;
    const ticked = checkbox(name, modelName(id), { checked: values[name] });
    return h("div", { "data-key": id }, ticked);
  };
  const none = () => h("p.muted", "None of your models is deployed.");
  return {
    element: h("fieldset", { name: group }, h("legend", legend), list),
    show: (ids, values) => update(list, ids.length ? ids.map(row(values)) : none()),
    chosen: () =>
      Array.from(list.querySelectorAll(":checked"), (box) => box.name.slice(group.length + 1)),
  };
}

const controls = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]")];
const property = (control) => (control.type === "checkbox" ? "checked" : "value");

export function setValues(form, values) {
  for (const control of controls(form))
    if (control.name in values) control[property(control)] = values[control.name];
}

/** Without secrets. An address with a password or a query may hold one. */
function valuesToKeep(form) {
  const isSecret = ({ type, value }) => type === "password" || /:\/\/\S*[@?]\S/.test(value);
  const entry = (control) => [control.name, isSecret(control) ? "" : control[property(control)]];
  return Object.fromEntries(controls(form).map(entry));
}

/** Fills the form from `draft`, and keeps each change there. `adapt` runs now and after each. */
export function keepForm(form, draft, adapt) {
  setValues(form, draft.value);
  adapt();
  form.addEventListener("input", ({ target }) => {
    target.removeAttribute("aria-invalid");
    adapt();
    draft.save(valuesToKeep(form));
  });
}

/** For a change that the user asks for without typing. */
export function change(form, values) {
  setValues(form, values);
  form.dispatchEvent(new Event("input"));
}

/** Marks the fields that `error` names, and goes to the first, even in a closed fold. */
export function pointAt(form, error) {
  for (const marked of form.querySelectorAll("[aria-invalid]")) marked.ariaInvalid = null;
  const names = (error?.message.split("\n") ?? []).map(subject).filter(Boolean);
  const found = names.map((name) =>
    form.elements.namedItem(name.replace("generation_params.", "")),
  );
  const wrong = found.filter((control) => control?.matches("input, select, textarea"));
  for (const control of wrong) {
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
  }
  wrong[0]?.focus({ preventScroll: true });
}

/** The text of a field, or undefined if it is blank. */
export const text = (form, name) => form.elements.namedItem(name).value.trim() || undefined;

export function required(form, name) {
  if (!text(form, name)) throw problem(name, "is empty; fill it in");
  return text(form, name);
}

/** A comma is a decimal point. In a count it could also set off thousands, so there it is refused. */
export function number(name, typed, { isCount }) {
  if (typed === undefined) return undefined;
  const written = typed.normalize("NFKC").replace("−", "-");
  if ((isCount ? /^-?\d+$/ : /^-?(\d+[.,]?\d*|[.,]\d+)(e-?\d{1,2})?$/i).test(written))
    return Number(written.replace(",", "."));
  const [kind, example] = isCount ? ["a whole number", "1024"] : ["a number", "0.7"];
  throw problem(name, `“${typed}” is not ${kind}; write one such as ${example}`);
}

// A line break at the end of a template matters and cannot be seen, so each is written as \n.
const ESCAPES = { "\n": "n", "\r": "r", "\t": "t", "\\": "\\" };

export const escape = (raw) => raw.replace(/[\n\r\t\\]/g, (character) => `\\${ESCAPES[character]}`);

export const unescape = (typed) =>
  typed.replace(/\\([nrt\\])/g, (_, mark) =>
    Object.keys(ESCAPES).find((it) => ESCAPES[it] === mark),
  );
