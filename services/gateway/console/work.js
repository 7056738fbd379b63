// The user's own work, such as drafts, characters and chats. It stays in this browser until they sign out.

import { announce } from "./banner.js";
import { leave, session } from "./session.js";

const PREFIX = "tiltyard.work.";
const OWNER = "tiltyard.owner";
/** Files are too large for `localStorage`. */
const FILES = "tiltyard.files";
const FULL =
  "This browser has no room for more of your work, so a reload would lose the latest of it. Start an old chat again, or delete a character.";

/** By name: each piece that this page uses, and whether it has changed elsewhere. */
const opened = new Map();
let isErased = false;

const mayKeep = () => !isErased && session.isCurrent();

/** A piece of work. `value` is what it is now, and `save` changes some of its fields. */
export function kept(name, initial = {}) {
  if (opened.has(name)) return opened.get(name).piece;
  // `known` is its text in the store, as this page last saw or wrote it.
  let known = localStorage.getItem(PREFIX + name);
  let [value, hasChanged] = [{ ...initial, ...JSON.parse(known) }, false];

  /** Another tab may be at the same work. */
  function catchUp() {
    const stored = localStorage.getItem(PREFIX + name);
    if (stored !== known)
      [known, value, hasChanged] = [stored, { ...initial, ...JSON.parse(stored) }, true];
    return hasChanged;
  }

  function store(text) {
    if (!mayKeep()) return;
    try {
      if (text == null) localStorage.removeItem(PREFIX + name);
      else localStorage.setItem(PREFIX + name, text);
      known = text;
      announce("storage");
    } catch {
      announce("storage", FULL);
    }
  }

  const piece = {
    get value() {
      catchUp();
      return value;
    },
    save(changes) {
      value = { ...piece.value, ...changes };
      store(JSON.stringify(value));
    },
    discard() {
      value = initial;
      store(null);
    },
  };
  opened.set(name, { piece, catchUp });
  return piece;
}

/** Discards each piece whose name ends so. */
export function discardAll(ending) {
  for (const name of Object.keys(localStorage))
    if (name.startsWith(PREFIX) && name.endsWith(ending)) kept(name.slice(PREFIX.length)).discard();
}

const settled = (request) =>
  new Promise((onsuccess, onerror) => Object.assign(request, { onsuccess, onerror }));

async function withFiles(mode, use) {
  const opening = indexedDB.open(FILES);
  opening.onupgradeneeded = () => opening.result.createObjectStore(FILES);
  try {
    await settled(opening);
    const request = use(opening.result.transaction(FILES, mode).objectStore(FILES));
    await settled(request);
    return request.result;
  } catch {
    return announce("storage", FULL);
  } finally {
    // An open database would keep the page out of the back/forward cache.
    opening.result?.close();
  }
}

export const keptFile = (name) => withFiles("readonly", (files) => files.get(name));

export const keepFile = (name, file) =>
  mayKeep() && withFiles("readwrite", (files) => files.put(file, name));

function erase() {
  for (const name of Object.keys(localStorage))
    if (name.startsWith(PREFIX)) localStorage.removeItem(name);
  indexedDB.deleteDatabase(FILES);
}

/** For good: whatever this page still has under way keeps nothing. */
export function eraseWork() {
  isErased = true;
  erase();
}

/** Erases the work of whoever else was signed in. A guest's goes with them as they sign in. */
export function claimWork(developer) {
  if (![null, "", developer].includes(localStorage.getItem(OWNER))) erase();
  localStorage.setItem(OWNER, developer ?? "");
}

/** A form's fields do not follow what was done in another tab, or since the page was left. */
function reloadIfBehind() {
  if (mayKeep() && [...opened.values()].some(({ catchUp }) => catchUp())) leave();
}

addEventListener("focus", reloadIfBehind);
addEventListener("pageshow", reloadIfBehind);
