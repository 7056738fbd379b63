import { ApiError, get, session } from "../api.js";
import { h } from "../dom.js";
import { attempt, confirmed, field, refusal } from "../parts.js";

async function owner(key) {
  if (!/^[\x20-\x7e]+$/.test(key)) throw new ApiError(401, "That is not a key; copy it again.");
  return (await get("/me", { key })).developer_uid;
}

/** Signs in with the key in the address's fragment, which no server sees. Returns any problem. */
export async function useLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key == null) return null;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    const name = await owner(key);
    const present = session.key() && (await owner(session.key()).catch(() => null));
    // Anybody can send a link, and it must not swap one account for another unnoticed.
    const mayChange =
      !present ||
      present === name ||
      (await confirmed(`Sign in as ${name}?`, `You are signed in as ${present}.`, "Sign in"));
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
      await owner(key.value.trim());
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
