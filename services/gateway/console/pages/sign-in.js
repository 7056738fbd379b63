import { ApiError, get, session } from "../api.js";
import { h } from "../dom.js";
import { attempt, confirmed, field, refusal } from "../parts.js";

async function account(key) {
  if (!/^[\x20-\x7e]+$/.test(key)) throw new ApiError(401, "That is not a key; copy it again.");
  return get("/me", { key });
}

/** Signs in with the key in the address's fragment, which no server sees. Returns any problem. */
export async function useLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key == null) return null;
  history.replaceState(null, "", location.pathname + location.search);
  try {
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
      if (location.pathname.endsWith("/sign-in")) location.assign("/console/");
      else location.reload();
    });
  };
  return h(
    "form.card.stack.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Open the link that ",
      h("code", "tiltyard up"),
      " printed, or paste a key from ",
      h("code", "tiltyard keys create"),
      ".",
    ),
    errors,
    field("Key", key),
    button,
  );
}
