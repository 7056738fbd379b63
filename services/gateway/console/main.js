// Finds out who is there, then draws the page that the address names.

import { get, post, watchKey } from "./api.js";
import { fill, h } from "./dom.js";
import { signIn, useLink } from "./pages/sign-in.js";
import { empty, refusal } from "./parts.js";
import { leave, session } from "./session.js";

// `open` is what the operator must have made public for a guest to see the page.
const PAGES = [
  { path: /^$/, module: "leaderboard", tab: ["", "Leaderboard"], open: "leaderboard" },
  { path: /^battle$/, module: "battle", tab: ["battle", "Battle"], open: "voting" },
  { path: /^chat$/, module: "chat", tab: ["chat", "Chat"] },
  { path: /^submissions$/, module: "submissions", tab: ["submissions", "Submissions"] },
  { path: /^submissions\/([^/]+)$/, module: "submission" },
  { path: /^submit$/, module: "submit", tab: ["submit", "Submit"] },
  { path: /^sign-in$/, module: "sign-in" },
];

const main = document.querySelector("main");
const here = location.pathname.replace(/^\/console\/|\/$/g, "");

async function identify() {
  try {
    return { ...(await get("/me")), problem: null };
  } catch (problem) {
    if (problem.status !== 401) throw problem;
    session.close();
    return { ...(await get("/me")), problem };
  }
}

function drawHeader(me, mayOpen) {
  const tabs = PAGES.filter((page) => page.tab && mayOpen(page)).map(({ tab: [path, name] }) =>
    h(
      "a",
      { href: `/console/${path}`, "aria-current": here.split("/")[0] === path && "page" },
      name,
    ),
  );
  fill(document.querySelector("nav"), tabs);
  const signOut = () => {
    // It revokes a key that a link gave, and goes on after this page has gone.
    post("/sign-out", {}, { keepalive: true }).catch(() => {});
    session.close();
    leave("/console/");
  };
  fill(
    document.querySelector(".account"),
    me.developer_uid
      ? [h("span.muted", me.developer_uid), h("button.quiet", { onclick: signOut }, "Sign out")]
      : tabs.length > 0 && h("a.button", { href: "/console/sign-in" }, "Sign in"),
  );
}

async function draw() {
  const linkProblem = await useLink();
  const me = await identify();
  const mayOpen = (page) => me.developer_uid != null || me.public.includes(page.open);
  drawHeader(me, mayOpen);
  if (me.developer_uid) watchKey();

  const page = PAGES.find(({ path }) => path.test(here));
  if (!page) {
    const home = h("a.button", { href: "/console/" }, "Go to the leaderboard");
    return empty("There is no such page", "The address may have been cut short.", home);
  }
  if (linkProblem || page.module === "sign-in" || !mayOpen(page))
    return signIn(linkProblem ?? me.problem);
  const { default: drawPage } = await import(`./pages/${page.module}.js`);
  return drawPage({
    me,
    id: here.match(page.path)[1],
    query: new URLSearchParams(location.search),
  });
}

// A sign-in link that is pasted over this page changes only the fragment.
addEventListener("hashchange", () => /^#(code|key)=/.test(location.hash) && location.reload());

fill(main, await draw().catch((error) => refusal("This page cannot be shown", error)));
main.querySelector("[data-focus]")?.focus({ preventScroll: true });
