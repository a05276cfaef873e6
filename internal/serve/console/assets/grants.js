// The grants that calls can run on, and the denials that refuse them. As in the inbox, one that ends keeps its place.

import { bind } from "./address.js";
import { api } from "./api.js";
import { chip, fields, h, marked, sender, sessionLink, time } from "./dom.js";

export function grantsPage() {
  const search = h("input", { name: "search", type: "search", ariaLabel: "Search grants and denials", placeholder: "Search" });
  const body = h("div");
  const more = h("p.note", { hidden: true }, "There are more. Search, or list them all with “sidecar grants” and “sidecar denials”.");
  const heading = (words, ...rest) => h("div.heading", h("h1", words), rest);
  let grants, denials;

  function start() {
    grants = section(search.value ? "No grant matches." : "No grant stands. Approving a call for the session, or always, makes one.", grantCard);
    denials = section(search.value ? "No denial matches." : "No denial stands.", denialCard);
    body.replaceChildren(grants.element, heading("Denials"), denials.element);
  }

  async function update() {
    const mine = { grants, denials };
    const state = await api("grants?q=" + encodeURIComponent(search.value));
    await mine.grants.update(state.grants);
    await mine.denials.update(state.denials);
    more.hidden = !state.more;
  }

  bind({ q: search }, () => (start(), update().catch(() => {})))(); // The next poll tells of a fault.
  start();
  return { title: "Grants", every: 2000, update, element: h("div", heading("Grants", search), body, more) };
}

function section(none, draw) {
  const cards = new Map();
  const list = h("div.cards");
  const empty = h("p.empty", { hidden: true }, none);

  async function update(items) {
    for (const item of items) {
      if (cards.has(item.id)) continue;
      const drawn = await draw(item);
      if (cards.has(item.id)) continue;
      cards.set(item.id, drawn);
      list.append(drawn.element);
    }
    const live = new Set(items.map((item) => item.id));
    for (const [id, drawn] of cards) {
      if (!live.has(id)) drawn.end("Ended");
    }
    empty.hidden = cards.size > 0;
  }

  return { element: h("div", list, empty), update };
}

async function argumentsOf(escalation) {
  try {
    return fields((await api("escalations/" + escalation)).fields);
  } catch (error) {
    if (error.status !== 404) throw error;
    return h("p.note", "The call's record is past the store's retention.");
  }
}

async function grantCard(g) {
  const widened = g.wholeTool || g.prefix;
  let what = "Covers this exact call";
  if (g.wholeTool) what = "Covers every call of this tool, with any arguments";
  if (g.prefix) what = ["Covers commands that start with ", h("code", marked(g.prefix)), ", whatever follows and in any folder"];
  const whom = g.scope === "always" ? ", in every session and for every principal" : [", in the session ", sessionLink(g.session), g.principal && ` for ${g.principal}`];
  const until = { always: ", until it is revoked.", once: [", for one run, until ", time(g.expires), "."] }[g.scope] ?? ", until that session is closed.";
  const facts = [
    widened && (g.leaveGuard ? "That includes calls that leave the sandbox or another guard, go over a quota, or send where untrusted text says."
      : "A call that leaves a guard still asks."),
    widened && "The call that asked may also run once, whether or not it fits.",
    !widened && g.boundToFiles && "It holds only while the files are as the preview showed them.",
    g.approver && `It covers only what ${g.approver} may decide.`,
  ];
  return card(g, [chip(g.scope, "info"), g.leaveGuard && chip("outside guards too", "bad")], ["grants/", "Revoke", "Revoked"], [
    h("p.why", what, whom, until), h("p.note", facts.filter(Boolean).join(" ")), !widened && await argumentsOf(g.escalation),
    g.patch && h("p.why", "It runs with this edit: ", h("code", marked(g.patch))),
  ]);
}

async function denialCard(d) {
  return card(d, chip("denied", "bad"), ["denials/", "Lift", "Lifted"], [
    h("p.why", "Refuses this exact call in the session ", sessionLink(d.session), " until ", time(d.expires), ". ", d.reason && h("q", marked(d.reason))),
    await argumentsOf(d.id),
  ]);
}

function card(item, chips, [route, action, done], body) {
  const problem = h("p.problem", { role: "alert" });
  const send = sender(problem);
  const button = h("button.danger.revoke", { onclick: () => send(action, () => api(route + item.id, "DELETE").then(() => end(done))) }, action);
  const element = h("article.card", { id: item.id, tabIndex: -1, ariaLabel: item.tool },
    h("div.title", h("h2", marked(item.tool)), chips, h("span.meta", `by ${item.by} · `, time(item.created)), button), body, problem);

  function end(word) {
    if (button.disabled) return;
    if (document.activeElement === button) element.focus({ preventScroll: true });
    button.disabled = true;
    button.textContent = word;
    element.classList.add("settled");
  }

  return { element, end };
}
