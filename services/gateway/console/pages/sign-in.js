import { ApiError, get, post } from "../api.js";
import { h } from "../dom.js";
import { field, secret } from "../forms.js";
import { patiently } from "../live.js";
import { outcome } from "../outcome.js";
import { confirmed, refusal } from "../parts.js";
import { leave, session } from "../session.js";

const FAILURE = "You are not signed in";

async function account(key) {
  const wrong = new ApiError(401, { detail: "That is not a key that works here; copy it again." });
  if (!/^[\x20-\x7e]+$/.test(key)) throw wrong;
  // The platform's advice on a wrong key is for programs.
  return get("/me", { key }).catch((error) => {
    throw error.message.includes("--token") ? wrong : error;
  });
}

/** The code is spent even by an admin, or it would lie in the history. A spent one does them no harm. */
async function redeem(code) {
  const me = await get("/me").catch(() => null);
  try {
    const { key } = await patiently(() => post("/sign-in", { code }, { key: null }));
    if (me?.developer_uid) await post("/sign-out", {}).catch(() => {});
    session.open(key);
  } catch (problem) {
    if (!me?.admin) throw problem;
  }
  return null;
}

/** Signs in with the code or the key in the address's fragment. Returns any problem. */
export async function useLink() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const [code, key] = [fragment.get("code"), fragment.get("key")];
  if (code == null && key == null) return null;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    if (code != null) return await redeem(code);
    const { developer_uid: name, admin } = await patiently(() => account(key));
    // Anybody can send a link, and it must not put somebody in the sender's account unnoticed.
    const mayChange =
      admin ||
      key === session.key() ||
      (await confirmed(`Sign in as ${name}?`, "Go on only if this link is your own.", "Sign in"));
    if (mayChange) session.open(key);
    return null;
  } catch (problem) {
    return problem;
  }
}

/** The page from which the user came, or nothing if they are still on it. */
function destination() {
  if (!location.pathname.endsWith("/sign-in")) return null;
  const next = new URLSearchParams(location.search).get("next");
  return next?.startsWith("/console/") ? next : "/console/";
}

export function signIn(problem) {
  document.title = "Sign in · Tiltyard";
  const [result, key] = [outcome(), secret("key")];
  if (problem) result.tell(refusal(FAILURE, problem));
  key.dataset.focus = "";
  const onsubmit = (event) => {
    event.preventDefault();
    result.attempt({ failure: FAILURE }, async () => {
      await account(key.value.trim());
      session.open(key.value.trim());
      leave(destination());
    });
  };
  return h(
    "form.card.stack.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Open the link that ",
      h("code", "tiltyard console"),
      " prints, or paste a key from ",
      h("code", "tiltyard keys create"),
      ".",
    ),
    field(key),
    h("button.primary", "Sign in"),
    result.element,
  );
}
