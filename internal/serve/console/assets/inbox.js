// The inbox. A card is drawn once, new ones go to the end, and a decided one keeps its place and size
// until the operator clears it. So no update moves a button, and a double click decides one call.
// Only the operator's own actions put the cards in order again.

import { bind } from "./address.js";
import { api, inTurns } from "./api.js";
import { card } from "./card.js";
import { h, marked, sender, tooLong } from "./dom.js";
import { groupCard } from "./group.js";
import { unknownSection } from "./unknown.js";

// A group shows this many cards until it is unfolded, so that one busy session hides no other.
const folded = 5;
const keys = { session: (e) => e.session.name, tool: (e) => e.tool };

export function inboxPage() {
  const cards = new Map();
  const unfolded = new Set();
  let headers = [];
  const list = h("div.cards");
  const empty = h("p.empty", { hidden: true });
  const more = h("p.note", { hidden: true }, "More calls are waiting. The oldest of each session are shown, and the rest appear as these are decided.");
  const clear = h("button.quiet", { disabled: true, onclick: clearDecided }, "Clear decided");
  const title = h("h1", { tabIndex: -1 }, "Waiting for approval");
  const filter = (name) => h("select", { name, ariaLabel: "Filter by " + name }, h("option", { value: "" }, `All ${name}s`));
  const filters = { session: filter("session"), tool: filter("tool") };
  const search = h("input", { name: "search", type: "search", ariaLabel: "Filter by text", placeholder: "Filter by text" });
  const groupBy = h("select", { name: "group", ariaLabel: "Grouping" }, h("option", { value: "" }, "Group by session"), h("option", { value: "tool" }, "Group by tool"));
  const selectAll = h("button", { name: "all", onclick: () => select(waiting().filter(matches)) }, "Select all");
  const selection = selectionBar(() => waiting().filter((c) => c.pick.checked), count, () => title.focus({ preventScroll: true }));

  const waiting = () => [...cards.values()].filter((c) => !c.settled);
  const groupOf = (c) => keys[groupBy.value || "session"](c.e);
  const filtered = () => filters.session.value || filters.tool.value || search.value;
  const matches = (c) => c.words.includes(search.value.toLowerCase()) &&
    c.all.some((e) => Object.keys(keys).every((name) => ["", keys[name](e)].includes(filters[name].value)));
  const unknown = unknownSection(matches, () => list.matches(":hover, :focus-within"));
  const readAddress = bind({ ...filters, q: search, group: groupBy }, arrange);

  // select shows the cards too, so that nothing is decided out of sight.
  function select(some) {
    for (const c of some) {
      unfolded.add(groupOf(c));
      c.pick.checked = true;
    }
    arrange();
    selection.focus();
  }

  function header(group) {
    const members = () => waiting().filter((c) => groupOf(c) === group && matches(c));
    const total = h("span.note");
    const unfold = h("button.quiet", { onclick: () => (unfolded.add(group), arrange()) });
    const element = h("div.group", h("h2", marked(group)), total, unfold, h("button", { onclick: () => select(members()) }, "Select these"));
    function count() {
      const all = members();
      const hidden = all.filter((c) => !c.element.parentNode).length;
      total.textContent = `${all.flatMap((c) => c.open()).length} waiting`;
      unfold.textContent = hidden ? `Show ${hidden} more` : "";
      unfold.disabled = !hidden;
    }
    return { group, element, count };
  }

  // place puts a card at the end, unless it is filtered out or folded away.
  function place(c) {
    const group = groupOf(c);
    const shown = () => [...cards.values()].filter((other) => other.element.parentNode && !other.settled && groupOf(other) === group).length;
    if (!matches(c) || (!filtered() && !unfolded.has(group) && !c.pick.checked && shown() >= folded)) {
      c.pick.checked = false;
      return;
    }
    if (headers.at(-1)?.group !== group) {
      headers.push(header(group));
      list.append(headers.at(-1).element);
    }
    list.append(c.element);
  }

  const oldestFirst = (some) => some.toSorted((a, b) => new Date(a.e.created) - new Date(b.e.created));
  const inGroups = (some) => [...Map.groupBy(oldestFirst(some), groupOf).values()].flat();

  function arrange() {
    headers = [];
    list.replaceChildren();
    inGroups([...cards.values()]).forEach(place);
    unknown.arrange();
    count();
  }

  function count() {
    const all = waiting();
    for (const [name, select] of Object.entries(filters)) {
      const groups = Map.groupBy([...all, ...unknown.waiting()].flatMap((c) => c.all), keys[name]);
      for (const value of groups.keys()) {
        if (![...select.options].some((o) => o.value === value)) select.append(h("option", { value }));
      }
      for (const option of [...select.options].slice(1)) {
        const label = `${option.value} (${groups.get(option.value)?.length ?? 0})`;
        if (!groups.has(option.value) && !option.selected) option.remove();
        else if (option.text !== label) option.text = label;
      }
    }
    for (const each of headers) each.count();
    clear.disabled = all.length === cards.size;
    selectAll.disabled = !all.some(matches);
    empty.hidden = list.childElementCount > 0;
    empty.textContent = filtered() ? "No waiting call matches the filter." : "No call is waiting. One that needs approval appears here by itself.";
    selection.update();
  }

  function clearDecided() {
    for (const [id, c] of cards) {
      if (c.settled) cards.delete(id);
    }
    arrange();
    title.focus();
  }

  function split(group, rest) {
    cards.delete(group.e.id);
    for (const e of rest) cards.set(e.id, card(e, count));
    arrange();
  }

  async function update(state) {
    const fresh = new Map();
    const unseen = () => {
      const known = new Set([...cards.values()].flatMap((c) => c.all.map((e) => e.id)));
      return state.pending.filter((id) => !known.has(id));
    };
    await inTurns(unseen(), async (id) => fresh.set(id, await api("escalations/" + id)));
    const asking = unseen().map((id) => fresh.get(id)).filter((e) => e && !e.outcome);
    const together = [...Map.groupBy(asking, (e) => e.parent || e.id).values()];
    for (const c of inGroups(together.map((all) => (all.length > 1 ? groupCard(all, count, split) : card(all[0], count))))) {
      cards.set(c.e.id, c);
      place(c);
    }
    const pending = new Set(state.pending);
    await inTurns(waiting().flatMap((c) => c.open().filter((id) => !pending.has(id)).map((id) => [c, id])), async ([c, id]) => {
      const now = await api("escalations/" + id).catch((error) => {
        if (error.status === 404) return { outcome: "Expired" };
        if (error.status === 403) return { outcome: "No longer yours to decide" };
        throw error;
      });
      if (now.outcome) c.settle(now, [id]);
    });
    await unknown.update(state.unresolved);
    count();
    more.hidden = !state.more;
  }

  const element = h("div.inbox", h("div.heading", title, unknown.notice, clear), h("div.toolbar", filters.session, filters.tool, search, groupBy, selectAll),
    unknown.element, list, empty, more, selection.element);
  return { title: "Inbox", every: 0, update, element, enter: () => (readAddress(), arrange()) };
}

// selectionBar decides all the cards that selected gives.
function selectionBar(selected, changed, done) {
  const total = h("b");
  const problem = h("p.problem", { role: "alert" });
  const reason = h("input", {
    name: "reason", ariaLabel: "Reason for the decisions", placeholder: "Why not? The model reads it.", autocomplete: "off",
    oninput: () => (problem.textContent = tooLong("The reason", reason.value)),
  });
  const send = sender(problem);
  const button = (kind, value, label) => h("button" + kind, { value, onclick: () => send(label, () => decide(value)) }, label);
  const element = h("div.selection", { hidden: true, role: "group", ariaLabel: "The selected calls" },
    h("div.row", total, h("span.deny", reason, button(".danger", "deny", "Deny all")), button(".primary", "once", "Approve each once"),
      h("button.quiet", { onclick: cancel }, "Cancel")), problem);

  async function decide(decision) {
    const some = selected();
    await inTurns(some, (c) => c.decide(decision, { reason: c.reason.value || reason.value }));
    const left = some.filter((c) => !c.settled).length;
    if (left) throw new Error(`${left} of ${some.length} were not decided. Their cards say why.`);
    reason.value = "";
    done();
  }

  function cancel() {
    for (const c of selected()) c.pick.checked = false;
    problem.textContent = "";
    changed();
    done();
  }

  function update() {
    const n = selected().length;
    element.hidden = n === 0;
    total.textContent = `${n} selected`;
  }

  return { element, update, focus: () => reason.focus() };
}
