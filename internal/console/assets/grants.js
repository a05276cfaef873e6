// The grants that calls can run on. As in the inbox, one that ends keeps its place.

import { api } from "./api.js";
import { chip, fields, h, marked, sessionLink, time } from "./dom.js";

export function grantsPage() {
  const cards = new Map();
  const list = h("div.cards");
  const empty = h("p.empty", { hidden: true }, "No grant stands. Approving a call for the session, or always, makes one.");
  const more = h("p.note", { hidden: true }, "There are more. “sidecar grants” lists them all.");

  async function update() {
    const state = await api("grants");
    for (const g of state.grants) {
      if (cards.has(g.id)) continue;
      const covered = await covers(g);
      if (cards.has(g.id)) continue;
      cards.set(g.id, card(g, covered));
      list.append(cards.get(g.id).element);
    }
    const live = new Set(state.grants.map((g) => g.id));
    for (const [id, card] of cards) {
      if (!live.has(id)) card.end("Ended");
    }
    empty.hidden = cards.size > 0;
    more.hidden = !state.more;
  }

  return { title: "Grants", every: 2000, update, element: h("div", h("div.heading", h("h1", "Grants")), list, empty, more) };
}

async function covers(g) {
  if (g.wholeTool) return h("p.why", "Covers every call of this tool.");
  if (g.prefix) return h("p.why", "Covers commands that start with ", h("code", marked(g.prefix)));
  try {
    return [h("p.why", "Covers this exact call."), fields((await api("escalations/" + g.escalation)).fields)];
  } catch (error) {
    if (error.status !== 404) throw error;
    return h("p.why", "Covers one exact call, whose record is past the store's retention.");
  }
}

function card(g, covered) {
  const problem = h("p.problem", { role: "alert" });
  const revoke = h("button.danger.revoke", {
    onclick: () => api("grants/" + g.id, "DELETE").then(() => end("Revoked"), (error) => (problem.textContent = error.message)),
  }, "Revoke");
  const element = h("article.card", { id: g.id, tabIndex: -1, ariaLabel: g.tool },
    h("div.title", h("h2", marked(g.tool)), chip(g.scope, "info"), g.leaveGuard && chip("outside guards too", "bad"),
      h("span.meta", g.scope === "always" ? "all sessions" : sessionLink(g.session), ` · by ${g.by} · `, time(g.created)), revoke),
    covered, problem);

  function end(word) {
    if (revoke.disabled) return;
    if (document.activeElement === revoke) element.focus({ preventScroll: true });
    revoke.disabled = true;
    revoke.textContent = word;
    element.classList.add("settled");
  }

  return { element, end };
}
