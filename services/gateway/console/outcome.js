// Runs what the user asks for, and tells truly what became of it.

import { post } from "./api.js";
import { connection, isReachable, untilReachable } from "./connection.js";
import { fill, h } from "./dom.js";
import { refreshPage } from "./live.js";
import { notice, refusal } from "./parts.js";

/** While the platform can be reached. An outage is waited out, however long it is. */
const TRIES_MAX = 4;
const ANSWER_LIMIT_MS = 20_000;
const UNKNOWN = "It is not known whether this went through";

/**
 * A place for the outcome of one action at a time. Controls are never disabled meanwhile, since
 * that would take the focus from them.
 */
export function outcome() {
  const element = h("div.outcome");
  const tell = (...content) => fill(element, content).scrollIntoView({ block: "nearest" });
  let [isBusy, isInDoubt] = [false, false];

  /**
   * `work` may return a sentence on its success. This returns its error, if any. `wasInDoubt` says
   * that the same was sent before, and got no answer.
   */
  async function attempt({ doing, failure, wasInDoubt = false }, work) {
    if (isBusy) return null;
    [isBusy, isInDoubt] = [true, wasInDoubt];
    fill(element, doing && h("p.muted.working", { role: "status" }, doing));
    try {
      const said = await work();
      fill(element, said && h("p.muted", { role: "status" }, said));
      return null;
    } catch (error) {
      const shown = refusal(isInDoubt ? UNKNOWN : failure, error);
      tell(shown);
      if (error.mayPass && !isInDoubt && !(await isReachable()))
        connection.addEventListener("back", () => shown.remove(), { once: true });
      return Object.assign(error, { isInDoubt });
    } finally {
      isBusy = false;
      refreshPage();
    }
  }

  /**
   * Posts until the platform says what became of it. That must be safe to repeat, unless `isDone`
   * can find out whether it took effect.
   */
  async function deliver(path, body, { isDone, limitMs = ANSWER_LIMIT_MS, ...options } = {}) {
    for (let tries = 1; ;) {
      const outage = new AbortController();
      const signal = AbortSignal.any([outage.signal, AbortSignal.timeout(limitMs)]);
      connection.addEventListener("lost", () => outage.abort(), { signal });
      try {
        if (isInDoubt && (await isDone?.())) return null;
        return await post(path, body, { ...options, signal });
      } catch (error) {
        if (!(isInDoubt ? error.mayPass : error.isLost)) throw error;
        isInDoubt = true;
        const advice = "This page asks again until it knows, and nothing is done twice.";
        tell(notice("warn", `${UNKNOWN} yet`, h("p", advice)));
        if ((await isReachable()) && tries++ === TRIES_MAX) throw error;
        await untilReachable();
      } finally {
        outage.abort();
      }
    }
  }

  return { element, attempt, deliver, tell, isBusy: () => isBusy };
}
