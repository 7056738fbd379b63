// The user's own work, such as drafts, characters and chats. It stays in this browser until they sign out.

import { announce } from "./banner.js";
import { leave, session } from "./session.js";

const PREFIX = "tiltyard.work.";
const OWNER = "tiltyard.owner";
/** Files are too large for `localStorage`. */
const FILES = "tiltyard.files";
const FULL =
  "This browser has no room for more of your work, so a reload would lose the latest of it. Start an old chat again, or delete a character.";

/** By name: each piece that this page uses, and its text in the store as this page knows it. */
const opened = new Map();
let isErased = false;

const mayKeep = () => !isErased && session.isCurrent();

/** A piece of work. `value` is what it is now, and `save` changes some of its fields. */
export function kept(name, initial = {}) {
  if (opened.has(name)) return opened.get(name).piece;
  const entry = { text: localStorage.getItem(PREFIX + name) };
  function store(text) {
    if (!mayKeep()) return;
    try {
      if (text == null) localStorage.removeItem(PREFIX + name);
      else localStorage.setItem(PREFIX + name, text);
      entry.text = text;
      announce("storage");
    } catch {
      announce("storage", FULL);
    }
  }
  const piece = {
    value: { ...initial, ...JSON.parse(entry.text) },
    save(changes) {
      piece.value = { ...piece.value, ...changes };
      store(JSON.stringify(piece.value));
    },
    discard() {
      piece.value = initial;
      store(null);
    },
  };
  opened.set(name, Object.assign(entry, { piece }));
  return piece;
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

/** Otherwise this page would write over what was done in another tab, or since it was left. */
function reloadIfBehind() {
  const isBehind = ([name, { text }]) => localStorage.getItem(PREFIX + name) !== text;
  if (mayKeep() && [...opened].some(isBehind)) leave();
}

addEventListener("focus", reloadIfBehind);
addEventListener("pageshow", reloadIfBehind);
