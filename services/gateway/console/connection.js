// Whether the platform can be reached, and whether the key still works.

import { get } from "./api.js";
import { announce } from "./banner.js";
import { leave, session } from "./session.js";

const BEAT_MS = 2000;
const BEAT_LIMIT_MS = 10_000;
const OUT_OF_REACH =
  "The platform is out of reach, so this page may be out of date. Your work is kept, and the page goes on by itself once the platform is back.";

/** Fires "lost" and "back". */
export const connection = new EventTarget();

let wasReachable = true;

export const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

export async function isReachable() {
  const signal = AbortSignal.timeout(BEAT_LIMIT_MS);
  const { status } = await get(session.key() ? "/me" : "/healthz", { signal }).catch((it) => it);
  // Loading the page again tells the user that the key was revoked.
  if (status === 401) leave();
  const isNow = !(status === 0 || status >= 500);
  if (isNow !== wasReachable) {
    wasReachable = isNow;
    announce("outage", !isNow && OUT_OF_REACH);
    connection.dispatchEvent(new Event(isNow ? "back" : "lost"));
  }
  return isNow;
}

export async function untilReachable() {
  do await pause(BEAT_MS / 2);
  while (!(await isReachable()));
}

/** Notices an outage or a revoked key, even on a page that asks for nothing. */
export async function watchConnection() {
  for (;;) {
    await pause(BEAT_MS);
    if (!document.hidden) await isReachable();
  }
}
