// Calls the HTTP API.

import { session } from "./session.js";

const READ_LIMIT_MS = 30_000;

export class ApiError extends Error {
  /** A `status` of 0 means that no answer came. */
  constructor(status, { detail, code }) {
    super(detail ?? `The server answered ${status}.`);
    Object.assign(this, { status, code });
  }

  /** Whether the request may have taken effect all the same. */
  get isLost() {
    return this.status === 0 || this.status >= 500;
  }

  /** Whether the same request may do better later. */
  get mayPass() {
    return this.isLost || this.code === "rate_limit_exceeded";
  }
}

export const noAnswer = () => new ApiError(0, { detail: "The platform did not answer." });

function lost() {
  throw noAnswer();
}

export async function send(path, { body, key = session.key(), headers = {}, ...rest } = {}) {
  const options = { ...rest, headers: { ...headers }, credentials: "same-origin" };
  if (key) options.headers.Authorization = `Bearer ${key}`;
  if (body !== undefined) {
    options.headers["Content-Type"] = "application/json";
    Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  }
  const response = await fetch(path, options).catch(lost);
  if (response.ok) return response;
  const { detail, code, error } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, {
    detail: detail ?? error?.message,
    code: code ?? error?.code,
  });
}

const json = async (path, options) => (await send(path, options)).json().catch(lost);

export const get = (path, options) =>
  json(path, { signal: AbortSignal.timeout(READ_LIMIT_MS), ...options });

export const post = (path, body = {}, options = {}) => json(path, { ...options, body });

export const modelPath = (id) => `/models/${encodeURIComponent(id)}`;

/** The ids of the deployed models that the user may talk to, and that of the champion. */
export async function deployedModels() {
  const { data } = await get("/v1/models");
  return {
    ids: data.filter(({ id, submission_id }) => id === submission_id).map(({ id }) => id),
    champion: data.find(({ id }) => id === "champion")?.submission_id,
  };
}

/** The server-sent events of a response, each with its `id`, `event` and `data`. */
export async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let next; !(next = await reader.read().catch(lost)).done;) {
    const blocks = (unread + next.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks) {
      const fields = block.split("\n").map((line) => line.match(/^(\w*): ?(.*)$/s)?.slice(1) ?? []);
      const { id, event, data } = Object.fromEntries(fields);
      if (data) yield { id, event, data: JSON.parse(data) };
    }
  }
}

export async function download(path, name, options) {
  const href = URL.createObjectURL(await (await send(path, options)).blob().catch(lost));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}
