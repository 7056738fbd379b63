// The buttons of a submission's page. Each is always there, so that none moves under the pointer.

import { get, modelPath } from "../api.js";
import { field, secret } from "../forms.js";
import { shortName } from "../names.js";
import { button, confirmed } from "../parts.js";

const isDeployed = ({ status }) => status === "deployed";
const exists = ({ status, stage }) => status !== "torndown" && stage !== "delete";

export const PROMOTION =
  "It then answers as the champion, whatever the votes say, until another is promoted.";

/** `fits` says whose page has the button, and `when` whether it can be pressed now. */
const ORDERS = [
  { verb: "Score again", path: "evaluate", when: (record) => isDeployed(record) && !record.stage },
  {
    verb: "Promote",
    path: "promote",
    fits: (record, me) => me.admin,
    when: (record) => isDeployed(record) && (record.takes_traffic || record.on_trial_in != null),
    warning: PROMOTION,
  },
  {
    verb: "Admit",
    path: "admit",
    fits: ({ endpoint }, me) => endpoint && me.admin,
    when: (record) => exists(record) && !record.admitted,
    warning: "In open battles, this endpoint is sent other people's chats.",
  },
  {
    verb: "Withdraw",
    path: "withdraw",
    fits: ({ endpoint }, me) => endpoint && me.admin,
    when: (record) => exists(record) && record.admitted,
  },
  {
    verb: "Replace key",
    path: "key",
    fits: ({ endpoint }) => endpoint,
    when: exists,
    warning: "It keeps its id and its rating.",
    asksForKey: true,
  },
  { verb: "Deactivate", path: "deactivate", when: isDeployed },
  {
    verb: "Redeploy",
    path: "redeploy",
    // The size is known once the model has been stored.
    when: (record) =>
      ["inactive", "failed"].includes(record.status) && exists(record) && record.model_size != null,
  },
  {
    verb: "Tear down",
    path: "teardown",
    style: "danger",
    when: exists,
    warning:
      "This stops the model and deletes its stored files, for good. Its record, log and votes stay.",
  },
];

/** `facts` is its history, and `result` the outcome in which they report. */
export function orders(record, facts, me, result) {
  const id = record.submission_id;
  async function give({ verb, path, warning, asksForKey }) {
    const key = asksForKey && Object.assign(secret("endpoint.api_key"), { required: true });
    const question = `${verb}: ${shortName(id)}?`;
    if (warning && !(await confirmed(question, warning, verb, key && field(key)))) return;
    await result.attempt({ doing: "Asking", failure: "Nothing was changed" }, async () => {
      // Once its work has ended, the same order would start that again.
      const given = (all) => all.filter(({ type }) => type === `${path}_requested`).length;
      const isDone = async () =>
        given((await get(`${modelPath(id)}/history`)).facts) > given(facts);
      const body = key ? { api_key: key.value.trim() } : {};
      await result.deliver(`${modelPath(id)}/${path}`, body, { isDone });
      return `The platform has taken the order “${verb}”.`;
    });
  }
  return ORDERS.filter(({ fits }) => !fits || fits(record, me)).map((order) =>
    button(order.verb, () => give(order), { style: order.style, isOn: order.when(record) }),
  );
}
