import { ApiError, get, post } from "../api.js";
import { h } from "../dom.js";
import { attempt, confirmed, field, refusal } from "../parts.js";
import { leave, session } from "../session.js";

async function account(key) {
  if (!/^[\x20-\x7e]+$/.test(key)) throw new ApiError(401, "That is not a key; copy it again.");
  return get("/me", { key });
}

/** The code is spent even by an admin, or it would lie in the history. A spent one does them no harm. */
async function redeem(code) {
  const me = await get("/me").catch(() => null);
  try {
    const { key } = await post("/sign-in", { code }, { key: null });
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
    const { developer_uid: name, admin } = await account(key);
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

export function signIn(problem) {
  document.title = "Sign in · Tiltyard";
  const failure = "You are not signed in";
  const errors = h("div", problem && refusal(failure, problem));
  const key = h("input", {
    type: "password",
    required: true,
    "data-focus": true,
    autocomplete: "off",
  });
  const button = h("button.primary", "Sign in");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt([button], errors, failure, async () => {
      await account(key.value.trim());
      session.open(key.value.trim());
      leave(location.pathname.endsWith("/sign-in") && "/console/");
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
    errors,
    field("Key", key),
    button,
  );
}
