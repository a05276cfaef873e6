// The calls that asked together, as one card. It never gains a row, so a click decides only what was shown.

import { api } from "./api.js";
import { wordsOf } from "./card.js";
import { chip, fields, h, marked, preview, sender, sessionLink, time, tooLong } from "./dom.js";

// With more arguments than this, a row lists its own.
const maxColumns = 6;
const isNumber = (field) => field?.kind === "json" && /^-?\d+(\.\d+)?$/.test(field.value);

// sum adds decimal numbers without rounding.
function sum(texts) {
  const places = Math.max(0, ...texts.map((text) => text.split(".")[1]?.length ?? 0));
  const total = texts.map((text) => text.split(".")).reduce((all, [whole, part = ""]) => all + BigInt(whole + part.padEnd(places, "0")), 0n);
  const digits = String(total < 0 ? -total : total).padStart(places + 1, "0");
  return (total < 0 ? "-" : "") + (places ? digits.slice(0, -places) + "." + digits.slice(-places) : digits);
}

// groupCard is like card. split replaces it with a card for each call that still waits.
export function groupCard(all, changed, split) {
  const rows = new Map(all.map((e) => [e.id, {
    e, box: h("input", { type: "checkbox", name: "row", value: e.id, checked: true, ariaLabel: "Include this call", onchange: count }), stamp: h("td.number"),
  }]));
  const open = () => [...rows.values()].filter((row) => !row.box.disabled);
  const checked = () => open().filter((row) => row.box.checked);
  const totals = [];

  function tableOf(some) {
    const names = [...new Set(some.flatMap((row) => row.e.fields.map((f) => f.name)))];
    const field = (row, name) => row.e.fields.find((f) => f.name === name);
    const columns = names.length <= maxColumns ? names : [];
    const summed = names.filter((name) => some.some((row) => isNumber(field(row, name))));
    const line = h("p.sums");
    totals.push(() => line.replaceChildren(`${some.filter((row) => row.box.checked).length} of ${some.length} ticked`, ...summed.flatMap((name) =>
      [" · sum of ", h("code", marked(name)), " ", h("b", sum(some.filter((row) => row.box.checked).map((row) => field(row, name)).filter(isNumber).map((f) => f.value)))])));
    const [first] = some;
    const extras = ({ e }) => [e.reason !== first.e.reason && h("p.why", marked(e.reason)), e.leavesGuard && chip("leaves a guard", "bad"),
      e.preview !== first.e.preview && preview(e.preview, e.previewIsDiff)].filter(Boolean);
    const everyRow = h("input", { type: "checkbox", checked: true, name: "rows", ariaLabel: "Include all these calls", onchange() {
      for (const row of some) row.box.checked = everyRow.checked && !row.box.disabled;
      count();
    } });
    return [h("h3", marked(first.e.tool)), h("p.why", marked(first.e.reason)), first.e.preview && preview(first.e.preview, first.e.previewIsDiff),
      h("table.rows", h("thead", h("tr", h("th.number", everyRow), columns.length ? columns.map((name) => h("th", marked(name))) : h("th", "Arguments"), h("th"))),
        h("tbody", some.map((row) => [
          h("tr", h("td", row.box), columns.length ? columns.map((name) => h("td", h("code", marked(field(row, name)?.value ?? "")))) : h("td", fields(row.e.fields)), row.stamp),
          extras(row).length > 0 && h("tr", h("td"), h("td", { colSpan: columns.length + 1 }, extras(row))),
        ]))), line];
  }

  const [e] = all;
  const pick = h("input", { type: "checkbox", name: "pick", ariaLabel: "Select these calls", onchange: changed });
  const problem = h("p.problem", { role: "alert" });
  const send = sender(problem);
  const reason = h("input", { name: "reason", ariaLabel: "Reason for the decision", placeholder: "Why not? The model reads it.", autocomplete: "off" });
  const button = (kind, value) => h("button" + kind, { value, onclick: () => decide(value, { reason: reason.value }) });
  const [once, deny] = [button(".primary", "once"), button(".danger", "deny")];
  const singly = h("button", { value: "singly", onclick: () => split(self, open().map((row) => row.e)) }, "One by one");
  const controls = h("fieldset", h("div.row", once, singly, h("span.deny", reason, deny)));
  const element = h("article.card.together", { id: e.id, tabIndex: -1, ariaLabel: `${all.length} calls` },
    h("div.title", h("label.pick", pick, h("h2", `${all.length} calls ask together`)),
      h("span.meta", sessionLink(e.session), e.principal && ` · for ${e.principal}`, " · ", time(e.created))),
    [...Map.groupBy(rows.values(), (row) => row.e.tool).values()].map(tableOf), h("div.decide", controls, problem));
  const self = { e, all, element, pick, reason, words: all.map(wordsOf).join("\n"), settled: false, open: () => open().map((row) => row.e.id), settle, decide };

  function count() {
    const n = checked().length;
    once.textContent = `Approve ${n} once`;
    deny.textContent = `Deny ${n}`;
    once.disabled = deny.disabled = n === 0;
    for (const total of totals) total();
  }

  function settle({ outcome, edit }, ids) {
    for (const row of open().filter((row) => ids.includes(row.e.id))) {
      Object.assign(row.box, { checked: false, disabled: true });
      row.stamp.append(h("div", chip(outcome, { Approved: "good", Denied: "bad" }[outcome.split(" ")[0]] ?? "plain"), edit && h("p", h("code", marked(edit)))));
    }
    self.settled = controls.disabled = pick.disabled = open().length === 0;
    pick.checked &&= !self.settled;
    element.classList.toggle("settled", self.settled);
    count();
    changed();
  }

  function decide(decision, body) {
    const ids = checked().map((row) => row.e.id);
    return send(decision === "deny" ? deny.textContent : once.textContent, async () => {
      if (tooLong("The reason", body.reason)) throw new Error(tooLong("The reason", body.reason));
      if (ids.length > 0) settle(await api("escalations/" + ids[0], "POST", { decision, ...body, more: ids.slice(1) }), ids);
    });
  }

  count();
  return self;
}
