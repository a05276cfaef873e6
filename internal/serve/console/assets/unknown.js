// The top of the inbox, for calls whose outcome is unknown. A settled card keeps its place.

import { api } from "./api.js";
import { wordsOf } from "./card.js";
import { callLink, chip, fields, h, marked, sender, sessionLink, time, tooLong } from "./dom.js";

// A new card pushes down all below it. So while that is in use, it waits behind the notice.
export function unknownSection(matches, belowInUse) {
  const cards = new Map();
  const list = h("div.cards");
  const element = h("section.unknown", { hidden: true }, h("h2", "Outcome unknown"),
    h("p.note", "These calls may have taken effect. Look in the system that they went to, and say what you found."), list);
  const notice = h("button.danger", { hidden: true, value: "unknown", onclick: arrange });

  function arrange() {
    for (const c of cards.values()) {
      if (!c.element.parentNode) list.append(c.element);
      c.element.hidden = !matches(c);
    }
    element.hidden = !list.querySelector(".card:not([hidden])");
    notice.hidden = true;
  }

  async function update(ids) {
    for (const id of ids) {
      if (cards.has(id)) continue;
      const call = await api("unknowns/" + id);
      if (!cards.has(id)) cards.set(id, card(call));
    }
    const held = cards.size - list.childElementCount;
    Object.assign(notice, { hidden: held === 0, textContent: `Show ${held} unknown` });
    if (held > 0 && !belowInUse()) arrange();
    for (const [id, card] of cards) {
      if (card.settled || ids.includes(id)) continue;
      const { outcome } = await api("unknowns/" + id).catch((error) => {
        if (error.status === 404) return { outcome: "Erased" };
        throw error;
      });
      if (outcome) card.settle(outcome);
    }
  }

  return { element, notice, update, arrange, waiting: () => [...cards.values()].filter((c) => !c.settled) };
}

function card(call) {
  const text = h("input", { name: "text", ariaLabel: "Result for the model", placeholder: "If it took effect: the result for the model", autocomplete: "off" });
  const reason = h("input", { name: "reason", ariaLabel: "How you know", placeholder: "How you know, for the record", autocomplete: "off" });
  const button = (outcome, label) => h("button", { value: outcome, onclick: () => send(label, () => resolve(outcome)) }, label);
  const controls = h("fieldset", h("div.row", button("applied", "It took effect"), button("not applied", "It changed nothing")),
    h("div.row.wide-inputs", text, reason));
  const problem = h("p.problem", { role: "alert" });
  const stamp = h("p.stamp", { role: "status" });
  const element = h("article.card", { id: call.id, tabIndex: -1, ariaLabel: call.tool },
    h("div.title", h("h2", marked(call.tool)), chip("outcome unknown"),
      h("span.meta", sessionLink(call.session), call.principal && ` · for ${call.principal}`, " · ", callLink(call.id, time(call.created)))),
    h("p.why", marked(call.why)), fields(call.fields), call.edit && h("p.why", `It ran with ${call.editor}'s edit: `, h("code", marked(call.edit))),
    call.effectId && h("p.note", "Effect id: ", h("code", call.effectId)),
    h("div.decide", controls, problem, stamp));
  const send = sender(problem);
  const self = { all: [call], words: wordsOf(call), element, settled: false, settle };

  function settle(outcome) {
    if (self.settled) return;
    self.settled = controls.disabled = true;
    element.classList.add("settled");
    stamp.append(chip(outcome, "plain"));
  }

  async function resolve(outcome) {
    const over = tooLong("The result", text.value, 32768) || tooLong("The reason", reason.value);
    if (over) throw new Error(over);
    settle((await api("unknowns/" + call.id, "POST", { outcome, text: text.value, reason: reason.value })).outcome);
  }

  return self;
}
