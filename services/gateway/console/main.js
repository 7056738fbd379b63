// Finds out who is there, then draws the page that the address names.

import { get, noAnswer, post } from "./api.js";
import { announce } from "./banner.js";
import { isReachable, untilReachable, watchConnection } from "./connection.js";
import { fill, h } from "./dom.js";
import { patiently } from "./live.js";
import { signIn, useLink } from "./pages/sign-in.js";
import { button, empty, heading, linkButton, refusal } from "./parts.js";
import { leave, session } from "./session.js";
import { claimWork, eraseWork } from "./work.js";

// `open` is what the operator must have made public for a guest to see the page. Home is the first
// that the user may see.
const PAGES = [
  { path: "experiments", module: "experiments", tab: "Experiments" },
  { path: "experiments/new", module: "new-experiment" },
  { path: "experiments/([^/]+)", module: "experiment" },
  { path: "leaderboard", module: "leaderboard", tab: "Leaderboard", open: "leaderboard" },
  { path: "battle", module: "battle", tab: "Battle", open: "voting" },
  { path: "chat", module: "chat", tab: "Chat" },
  { path: "submissions", module: "submissions", tab: "Submissions" },
  { path: "submissions/([^/]+)", module: "submission" },
  { path: "submit", module: "submit", tab: "Submit" },
  { path: "sign-in", module: "sign-in" },
];

const main = document.querySelector("main");

async function identify() {
  try {
    return { ...(await get("/me")), problem: null };
  } catch (problem) {
    if (problem.status !== 401) throw problem;
    session.close();
    return { ...(await get("/me")), problem };
  }
}

function signOut() {
  // It revokes a key that a link gave, and goes on after this page has gone.
  post("/sign-out", {}, { keepalive: true }).catch(() => {});
  eraseWork();
  session.close();
  leave("/console/");
}

function drawHeader(me, tabs, here) {
  const link = ({ path, tab }) =>
    h(
      "a",
      { href: `/console/${path}`, "aria-current": here.split("/")[0] === path && "page" },
      tab,
    );
  fill(document.querySelector("nav"), tabs.map(link));
  const back = new URLSearchParams({ next: `/console/${here}${location.search}` });
  fill(
    document.querySelector(".account"),
    me.developer_uid
      ? [h("span.muted", me.developer_uid), button("Sign out", signOut, { style: "quiet" })]
      : tabs.length > 0 && here !== "sign-in" && linkButton("Sign in", `/console/sign-in?${back}`),
  );
}

/** A browser does not fetch a module again that it once failed to, short of a reload. */
async function load(module) {
  try {
    return (await import(`./pages/${module}.js`)).default;
  } catch {
    if (!(await isReachable())) await untilReachable().then(() => leave());
    throw noAnswer();
  }
}

async function draw() {
  const linkProblem = await useLink();
  const me = await patiently(identify);
  claimWork(me.developer_uid);
  watchConnection();
  const mayOpen = (page) => me.developer_uid != null || me.public.includes(page.open);
  const tabs = PAGES.filter((page) => page.tab && mayOpen(page));
  const here = location.pathname.replace(/^\/console\/|\/$/g, "") || (tabs[0] ?? PAGES[0]).path;
  drawHeader(me, tabs, here);

  const matches = ({ path }) => here.match(`^${path}$`);
  const page = PAGES.find(matches);
  if (!page) {
    const home = linkButton("Go to the first page", "/console/");
    return [
      heading("No such page"),
      empty("There is nothing here", "The address may have been cut short.", home),
    ];
  }
  if (linkProblem || page.module === "sign-in" || !mayOpen(page))
    return signIn(linkProblem ?? me.problem);
  announce("key", me.problem && "Your key no longer works, so you are now a guest.");
  const drawPage = await load(page.module);
  return drawPage({ me, id: matches(page)[1], query: new URLSearchParams(location.search) });
}

// A sign-in link that is pasted over this page changes only the fragment.
addEventListener("hashchange", () => /^#(code|key)=/.test(location.hash) && location.reload());

const failed = (error) => [
  heading(
    "This page cannot be shown",
    null,
    button("Try again", () => leave()),
  ),
  refusal("Why", error),
];
fill(main, h("p.muted.working", "Loading"));
fill(main, await draw().catch(failed));
main.querySelector("[data-focus]")?.focus({ preventScroll: true });
