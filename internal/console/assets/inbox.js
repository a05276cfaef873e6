// The inbox. A card is drawn once, new ones go to the end, and a decided one keeps its place and size
// until the operator clears it. So no update moves a button, and a double click decides one call.

import { api } from "./api.js";
import { chip, fields, h, marked, sessionLink, time } from "./dom.js";
import { unknownSection } from "./unknown.js";

export function inboxPage() {
  const cards = new Map();
  const list = h("div.cards");
  const unknown = unknownSection();
  const empty = h("p.empty", { hidden: true }, "No call is waiting. One that needs approval appears here by itself.");
  const more = h("p.note", { hidden: true }, "More calls are waiting. They appear as these are decided.");
  const clear = h("button.quiet", { disabled: true, onclick: clearDecided }, "Clear decided");
  const title = h("h1", { tabIndex: -1 }, "Waiting for approval");

  function clearDecided() {
    for (const [id, card] of cards) {
      if (!card.settled) continue;
      card.element.remove();
      cards.delete(id);
    }
    clear.disabled = true;
    empty.hidden = cards.size > 0;
    title.focus();
  }

  async function update(state) {
    for (const id of state.pending) {
      if (cards.has(id)) continue;
      const e = await api("escalations/" + id);
      if (cards.has(id) || e.outcome) continue;
      cards.set(id, card(e, () => (clear.disabled = false)));
      empty.hidden = true;
      list.append(cards.get(id).element);
    }
    for (const [id, card] of cards) {
      if (card.settled || state.pending.includes(id)) continue;
      const { outcome } = await api("escalations/" + id).catch((error) => {
        if (error.status === 404) return { outcome: "Expired" };
        throw error;
      });
      if (outcome) card.settle(outcome);
    }
    empty.hidden = cards.size > 0;
    more.hidden = !state.more;
    await unknown.update(state.unresolved);
  }

  return { title: "Inbox", every: 0, update, element: h("div", h("div.heading", title, clear), list, empty, more, unknown.element) };
}

function card(e, onSettled) {
  const reach = h("select", { name: "reach", onchange: adjust },
    h("option", { value: "exact" }, "this exact call"),
    e.takesPrefix && h("option", { value: "prefix" }, "commands that start with…"),
    h("option", { value: "tool" }, "every call of this tool"));
  const prefix = h("input.mono", { name: "prefix", ariaLabel: "Command prefix", placeholder: "go test", spellcheck: false, autocapitalize: "off" });
  const leaveGuard = h("input", { type: "checkbox", name: "leaveGuard" });
  const guardLabel = h("label", leaveGuard, "also when they leave a guard");
  const reason = h("input", { name: "reason", ariaLabel: "Reason for the decision", placeholder: "Why not? The model reads it.", maxLength: 4096, autocomplete: "off" });
  const button = (kind, value, label) => h("button" + kind, { value, onclick: () => decide(value) }, label);
  const once = button(".primary", "once", "Approve once");
  const controls = h("fieldset",
    h("div.row", once, button("", "session", "For the session"), button("", "always", "Always"), h("span.deny", reason, button(".danger", "deny", "Deny"))),
    h("div.row.note", h("label", "“For the session” and “Always” cover", reach), prefix, guardLabel));
  const problem = h("p.problem", { role: "alert" });
  const stamp = h("p.stamp", { role: "status" });
  const element = h("article.card", { id: e.id, tabIndex: -1, ariaLabel: e.tool },
    h("div.title", h("h2", marked(e.tool)), e.leavesGuard && chip("leaves a guard", "bad"),
      h("span.meta", sessionLink(e.session), e.principal && ` · for ${e.principal}`, " · ", time(e.created))),
    h("p.why", marked(e.reason)), fields(e.fields), h("div.decide", controls, problem, stamp));
  const self = { element, settled: false, settle };
  let busy = false;

  function adjust() {
    prefix.hidden = reach.value !== "prefix";
    guardLabel.hidden = reach.value === "exact";
    once.disabled = reach.value !== "exact";
  }

  function settle(outcome) {
    if (self.settled) return;
    if (controls.contains(document.activeElement)) element.focus({ preventScroll: true });
    self.settled = controls.disabled = true;
    element.classList.add("settled");
    stamp.append(chip(outcome, { Approved: "good", Denied: "bad" }[outcome.split(" ")[0]] ?? "plain"));
    onSettled();
  }

  async function decide(decision) {
    if (busy) return;
    busy = true;
    const body = { decision, reason: reason.value };
    if (decision !== "deny" && reach.value !== "exact") {
      Object.assign(body, reach.value === "tool" ? { wholeTool: true } : { prefix: prefix.value }, { leaveGuard: leaveGuard.checked });
    }
    try {
      settle((await api("escalations/" + e.id, "POST", body)).outcome);
      problem.classList.add("past");
    } catch (error) {
      problem.textContent = error.message;
    }
    busy = false;
  }

  adjust();
  return self;
}
