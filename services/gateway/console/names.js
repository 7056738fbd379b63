// A model's one name: what it is called, its version, and how it differs from its siblings.

import { get } from "./api.js";
import { h } from "./dom.js";
import { setting } from "./wording.js";

const IDS_AT_ONCE = 100;
const FRESH_MS = 5000;
const DIFFERENCES_SHOWN = 3;
const LISTED_MAX = 3;

/** By id, each with when it was `learnt`. One that the user may not know of has no `name`. */
const known = new Map();
/** The developers who have a model of each name. */
const owners = new Map();

/** Until this has been called for it, a model goes by its id. */
export async function learnNames(ids) {
  const isStale = (id) => id && !(Date.now() - known.get(id)?.learnt < FRESH_MS);
  const wanted = [...new Set(ids)].filter(isStale);
  while (wanted.length) {
    const some = wanted.splice(0, IDS_AT_ONCE);
    const { names } = await get(`/names?${new URLSearchParams({ models: some })}`);
    for (const id of some) known.set(id, { ...names[id], learnt: Date.now() });
    for (const { name, developer_uid } of Object.values(names))
      owners.set(name, (owners.get(name) ?? new Set()).add(developer_uid));
  }
}

export const submissionPage = (id) => `/console/submissions/${encodeURIComponent(id)}`;

/** With its version, and with its developer if another has a model of that name. */
export function shortName(id) {
  const { name, version, developer_uid } = known.get(id) ?? {};
  return name
    ? `${name} v${version}${owners.get(name).size > 1 ? ` by ${developer_uid}` : ""}`
    : id;
}

/** Several models in few words, with the versions of one name together. */
export function jointName(ids) {
  const list = (items) => new Intl.ListFormat("en-GB").format(items);
  const groups = [...Map.groupBy(new Set(ids), (id) => known.get(id)?.name ?? id)];
  const names = groups.map(([name, own]) => {
    if (own.length === 1) return shortName(own[0]);
    if (own.length > LISTED_MAX) return `${own.length} versions of ${name}`;
    const numbers = own.map((id) => known.get(id).version).sort((a, b) => a - b);
    const versions = numbers.map((version) => `v${version}`);
    return groups.length === 1 ? `${name} ${list(versions)}` : `${name} (${versions.join(", ")})`;
  });
  const others = names.length > LISTED_MAX ? [`${names.sort().splice(2).length} others`] : [];
  return list([...names.sort(), ...others]);
}

export function differences(id, most = DIFFERENCES_SHOWN) {
  const all = (known.get(id)?.differences ?? []).map(setting);
  const more = all.length > most + 1 ? [`${all.splice(most).length} more differences`] : [];
  return withNames([...all, ...more].join(", "));
}

/** For a place that takes only text. */
export const fullName = (id) => [shortName(id), differences(id)].filter(Boolean).join(" · ");

export function modelName(id, { isLinked = false, badges = [] } = {}) {
  const name = h(isLinked ? "a" : "span", { href: isLinked && submissionPage(id) }, shortName(id));
  return h("span.name", h("strong", name), badges, h("small.differences", differences(id)));
}

const ID = /(?<![\w/-])[a-z0-9][\w-]*_v\d+\b/g;

export const idsIn = (text) => text?.match(ID) ?? [];

/** Puts names in place of the ids in one of the platform's sentences. */
export const withNames = (text) => text.replace(ID, shortName);
