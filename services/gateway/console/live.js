// How a page stays current.

import { events, send } from "./api.js";
import { announce } from "./banner.js";
import { connection, isReachable, pause, untilReachable } from "./connection.js";
import { session } from "./session.js";
import { plain } from "./wording.js";

/** Guests share the rate limit of their address. */
const REST_MS = { user: 2000, guest: 10_000, least: 200, most: 30_000 };
/** A page that is slow to load rests for this many times as long. */
const REST_PER_LOAD = 10;
const RETRY_MS = 2000;

let wake = () => {};

/** Has the page load what it shows now, as after an action. */
export const refreshPage = () => wake();

/** Repeats `load` until it works, or until it fails in a way that cannot pass. */
export async function patiently(load) {
  for (;;) {
    try {
      const loaded = await load();
      announce("stale");
      return loaded;
    } catch (error) {
      if (!error.mayPass) throw error;
      await admitStale(error);
      await pause(RETRY_MS);
    }
  }
}

async function admitStale(error) {
  const text = `This page cannot be brought up to date, and keeps trying. ${plain(error.message)}`;
  announce("stale", (await isReachable()) && text);
}

/** Has `refresh` load and draw the page: first before this resolves, then for as long as it is seen. */
export async function keepCurrent(refresh) {
  await patiently(refresh);
  document.addEventListener("visibilitychange", refreshPage);
  connection.addEventListener("back", refreshPage);
  repeat(refresh);
}

async function repeat(refresh) {
  const usual = session.key() ? REST_MS.user : REST_MS.guest;
  const nextWaking = () => new Promise((resume) => (wake = resume));
  for (let [woken, loadMs] = [nextWaking(), 0]; ;) {
    const rest = Math.min(Math.max(usual, loadMs * REST_PER_LOAD), REST_MS.most);
    await Promise.all([pause(REST_MS.least), Promise.race([woken, pause(rest)])]);
    woken = nextWaking();
    if (document.hidden) continue;
    const start = Date.now();
    await patiently(refresh).catch(admitStale);
    loadMs = Date.now() - start;
  }
}

/** Calls `on[name]` with each server-sent event, and goes on where it was after any break. */
export async function follow(path, on) {
  const headers = {};
  for (;;) {
    // A browser has six connections to a host, so a tab that nobody sees gives its own up.
    const done = new AbortController();
    const { signal } = done;
    document.addEventListener("visibilitychange", () => done.abort(), { signal });
    connection.addEventListener("lost", () => done.abort(), { signal });
    if (document.hidden) {
      await new Promise((resume) => signal.addEventListener("abort", resume));
      continue;
    }
    try {
      const response = await send(path, { headers, signal });
      on.connected(true);
      for await (const { id, event, data } of events(response)) {
        if (id) headers["Last-Event-ID"] = id;
        on[event]?.(data);
      }
    } catch (error) {
      if ([401, 403, 404].includes(error.status)) return on.connected(false);
    }
    done.abort();
    on.connected(false);
    await untilReachable();
  }
}
