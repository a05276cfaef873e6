// Logs in, picks the page, and keeps it fresh. A page is {title, element, update, every}, and may have enter and leave.

import { api, hangs, logIn, logOut } from "./api.js";
import { h } from "./dom.js";
import { gatePage } from "./gate.js";
import { grantsPage } from "./grants.js";
import { inboxPage } from "./inbox.js";
import { searchPage } from "./search.js";
import { sessionsPage } from "./sessions.js";
import { callPage, timelinePage } from "./timeline.js";
import { toolsPage } from "./tools.js";

const $ = (selector) => document.querySelector(selector);
// The inbox outlives a visit to another page, and with it what was typed there. It is one person's, until they log out.
let inbox = inboxPage();
let owner = localStorage.getItem("who");
let page, timer, updated;
let turn = 0;
let trouble = "";

function show(next) {
  page?.leave?.();
  page = next;
  page.enter?.();
  updated = -Infinity;
  $("nav").hidden = $("#logout").hidden = !next.update;
  $("main").replaceChildren(next.element);
  $("main").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function forgetLogin() {
  turn++;
  clearTimeout(timer);
  if (owner !== localStorage.getItem("who")) [inbox, owner] = [inboxPage(), localStorage.getItem("who")];
  document.title = "toolsidecar";
  trouble = $("#workspace").textContent = $("#count").textContent = "";
  show({ element: h("div") });
}

function showLoggedOut(why) {
  forgetLogin();
  const command = localStorage.getItem("command");
  show({
    element: h("section.card.login", h("h1", "Log in"), h("p", `${why}. For a new link, run this${command ? "" : " in the sidecar's workspace"}:`),
      h("pre.command", command ?? "sidecar console")),
  });
}

async function refresh() {
  clearTimeout(timer);
  if (!page?.update) return;
  const mine = ++turn;
  let problem = "";
  try {
    const state = await api("inbox");
    if (mine !== turn) return;
    const count = state.pending.length + state.unresolved.length + (state.more ? "+" : "");
    if ($("#count").textContent !== count) $("#count").textContent = count;
    $("#count").classList.toggle("some", count !== "0");
    $("#workspace").textContent = state.approver ? "Approver " + state.approver : state.workspace;
    for (const link of document.querySelectorAll("nav a:not(:first-child)")) link.hidden = !!state.approver;
    if (state.approver && page !== inbox) return location.replace("#/inbox");
    document.title = `${count === "0" ? "" : `(${count}) `}${page.title} · toolsidecar`;
    if (updated < 0 || (!document.hidden && performance.now() - updated >= page.every)) {
      updated = performance.now();
      await page.update(state);
    }
  } catch (error) {
    if (error.status === 401 && mine === turn) return showLoggedOut(error.message);
    problem = error.message + " Trying again…";
  }
  if (mine !== turn) return;
  trouble = problem;
  timer = setTimeout(refresh, 1000);
}

function showTrouble() {
  const words = hangs() ? "The sidecar does not answer. What you see may be out of date." : trouble;
  if ($("#trouble").textContent !== words) $("#trouble").textContent = words;
}

async function route() {
  const secret = location.hash.match(/^#login=(.*)/)?.[1];
  if (secret !== undefined) {
    turn++;
    clearTimeout(timer);
    history.replaceState(null, "", "#/inbox");
    try {
      await logIn(secret);
      forgetLogin();
    } catch (error) {
      // A spent link does no harm in a browser that is logged in already.
      if (!(await api("inbox").catch(() => false))) return showLoggedOut(error.message.replace(/\.?\s*$/, ""));
    }
  }
  const [, name, key] = location.hash.split("?")[0].split("/");
  if (name === "sessions") show(key ? timelinePage(key) : sessionsPage());
  else if (name === "calls") show(key ? callPage(key) : searchPage());
  else if (name === "grants") show(grantsPage());
  else if (name === "gate") show(gatePage());
  else if (name === "tools") show(toolsPage());
  else show(inbox);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === "#/" + (page === inbox ? "inbox" : name) ? "page" : null;
  }
  await refresh();
}

$("#logout").onclick = async () => {
  const ended = logOut();
  history.replaceState(null, "", "#/inbox");
  forgetLogin();
  showLoggedOut(await ended.then(() => "You have logged out",
    () => "The logout failed. This browser has forgotten its login, but the sidecar may accept that until it expires"));
};
setInterval(showTrouble, 250);
addEventListener("hashchange", route);
addEventListener("storage", ({ key }) => ["command", "who"].includes(key) || (forgetLogin(), route())); // Another tab has logged in or out.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
route();
