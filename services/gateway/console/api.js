// Calls the HTTP API.

import { leave, session } from "./session.js";

const RECONNECT_MS = 2000;
const KEY_CHECK_MS = 2000;

export class ApiError extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function send(path, { body, key = session.key(), headers = {}, ...rest } = {}) {
  const options = { ...rest, headers: { ...headers }, credentials: "same-origin" };
  if (key) options.headers.Authorization = `Bearer ${key}`;
  if (body !== undefined) {
    options.headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const response = await fetch(path, options).catch(() => {
    throw new ApiError(0, "The platform cannot be reached. Is tiltyard up still running?");
  });
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new ApiError(response.status, refusal.detail ?? `The server answered ${response.status}.`);
}

export const get = async (path, options) => (await send(path, options)).json();

export const post = (path, body = {}, options = {}) => get(path, { ...options, body });

export const modelPath = (id) => `/models/${encodeURIComponent(id)}`;

/** Signs out as soon as the key is revoked, even on a page that asks for nothing. */
export async function watchKey() {
  for (;;) {
    await new Promise((next) => setTimeout(next, KEY_CHECK_MS));
    if (document.hidden) continue;
    const refusal = await get("/me").catch((error) => error);
    if (refusal.status === 401) return leave();
  }
}

/** Calls `on[name]` with each server-sent event, and goes on where it was after any break. */
export async function follow(path, on) {
  const headers = {};
  for (;;) {
    // A browser has six connections to a host, so a tab that nobody sees gives its own up.
    const hidden = new AbortController();
    const { signal } = hidden;
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal });
    if (document.hidden) {
      await new Promise((resume) => signal.addEventListener("abort", resume));
      continue;
    }
    try {
      const response = await send(path, { headers, signal });
      on.connected(true);
      for await (const { id, event, data } of events(response)) {
        if (id) headers["Last-Event-ID"] = id;
        if (data) on[event]?.(JSON.parse(data));
      }
    } catch (error) {
      if (signal.aborted) continue;
      if ([401, 403, 404].includes(error.status)) return on.connected(false);
    }
    hidden.abort();
    on.connected(false);
    await new Promise((retry) => setTimeout(retry, RECONNECT_MS));
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let next = await reader.read(); !next.done; next = await reader.read()) {
    const blocks = (unread + next.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => line.match(/^(\w*): ?(.*)$/s)?.slice(1) ?? []);
      yield Object.fromEntries(fields);
    }
  }
}
