// One call that waits for approval, with the controls that decide it.

import { api } from "./api.js";
import { chip, fields, h, marked, preview, sender, sessionLink, time, tooLong } from "./dom.js";

const labels = { once: "Approve once", session: "For the session", always: "Always", deny: "Deny" };

// wordsOf is what the inbox's filter looks for text in.
export const wordsOf = (e) => [e.id, e.tool, e.session.name, e.principal, e.reason ?? e.why, ...e.fields.map((f) => f.value)].join("\n").toLowerCase();

// card calls changed when the call is selected, deselected or settled.
export function card(e, changed) {
  const pick = h("input", { type: "checkbox", name: "pick", ariaLabel: "Select this call", onchange: changed });
  const reach = h("select", { name: "reach", onchange: adjust },
    h("option", { value: "exact" }, "this exact call"),
    e.prefix !== undefined && h("option", { value: "prefix" }, "commands that start with…"),
    h("option", { value: "tool" }, "every call of this tool"));
  const prefix = h("input.mono", { name: "prefix", value: e.prefix ?? "", ariaLabel: "Command prefix", spellcheck: false, autocapitalize: "off", oninput: checkPrefix });
  const warning = h("p.alarm", { role: "status" });
  const leaveGuard = h("input", { type: "checkbox", name: "leaveGuard" });
  const guardLabel = h("label", leaveGuard, "also when they leave a guard");
  const problem = h("p.problem", { role: "alert" });
  const reason = h("input", {
    name: "reason", ariaLabel: "Reason for the decision", placeholder: "Why not? The model reads it.", autocomplete: "off",
    oninput: () => (problem.textContent = tooLong("The reason", reason.value)),
  });
  const editor = h("textarea.mono", { name: "edited", ariaLabel: "The arguments, as JSON", hidden: true, spellcheck: false, value: e.editable ?? "" });
  editor.rows = Math.min(editor.value.split("\n").length + 1, 20);
  const edit = h("button", { value: "edit", hidden: !e.editable, onclick: toggleEditor }, "Edit…");
  const button = (kind, value) => h("button" + kind, { value, onclick: () => decide(value, options(value)) }, labels[value]);
  const [once, session, always] = [button(".primary", "once"), button("", "session"), button("", "always")];
  always.hidden = !e.mayAlways;
  const controls = h("fieldset",
    h("div.row", once, session, always, edit, h("span.deny", reason, button(".danger", "deny"))), editor,
    h("div.row.note", { hidden: !e.mayWiden }, h("label", "“For the session” and “Always” cover", reach), prefix, guardLabel, warning));
  const stamp = h("p.stamp", { role: "status" });
  // What is short stands before the preview, and a file's whole content after it.
  const long = e.preview && e.previewIsDiff ? e.fields.filter((f) => f.kind === "diff" || f.value.includes("\n")) : [];
  const short = e.fields.filter((f) => !long.includes(f));
  const element = h("article.card", { id: e.id, tabIndex: -1, ariaLabel: e.tool },
    h("div.title", h("label.pick", pick, h("h2", marked(e.tool))), e.leavesGuard && chip("leaves a guard", "bad"),
      h("span.meta", sessionLink(e.session), e.principal && ` · for ${e.principal}`, " · ", time(e.created))),
    h("p.why", marked(e.reason)), (short.length > 0 || long.length === 0) && fields(short), e.preview && preview(e.preview, e.previewIsDiff),
    long.length > 0 && h("details.written", { open: !e.preview.includes("\n\n--- ") || /only the removed lines|cut here\.\]$/.test(e.preview) },
      h("summary.note", "As the model wrote it"), fields(long)),
    h("div.decide", controls, problem, stamp));
  const self = { e, all: [e], element, pick, reason, words: wordsOf(e), settled: false, open: () => [e.id], settle, decide };
  const send = sender(problem);

  function toggleEditor() {
    editor.hidden = !editor.hidden;
    edit.textContent = editor.hidden ? "Edit…" : "Drop the edit";
    once.textContent = editor.hidden ? labels.once : "Approve as edited";
    reach.value = "exact";
    adjust();
    if (!editor.hidden) editor.focus();
  }

  function adjust() {
    prefix.hidden = warning.hidden = reach.value !== "prefix";
    guardLabel.hidden = reach.value === "exact";
    once.disabled = reach.value !== "exact";
    session.disabled = always.disabled = reach.disabled = !editor.hidden;
    if (!prefix.hidden) checkPrefix();
  }

  async function checkPrefix() {
    const typed = prefix.value;
    const answer = await api(`escalations/${e.id}/prefix`, "POST", { prefix: typed }).catch(() => null); // The banner tells of that.
    if (answer && typed === prefix.value) warning.textContent = answer.warning;
  }

  function options(decision) {
    const body = { reason: reason.value };
    if (decision === "deny") return body;
    if (!editor.hidden) return { ...body, edited: editor.value };
    if (reach.value === "exact") return body;
    return { ...body, ...(reach.value === "tool" ? { wholeTool: true } : { prefix: prefix.value }), leaveGuard: leaveGuard.checked };
  }

  function settle({ outcome, edit }) {
    if (self.settled) return;
    if (controls.contains(document.activeElement)) element.focus({ preventScroll: true });
    self.settled = controls.disabled = pick.disabled = true;
    pick.checked = false;
    element.classList.add("settled");
    stamp.append(chip(outcome, { Approved: "good", Denied: "bad" }[outcome.split(" ")[0]] ?? "plain"));
    if (edit) problem.before(h("p.why", "The edit: ", h("code", marked(edit))));
    changed();
  }

  function decide(decision, body) {
    return send(labels[decision], async () => {
      if (tooLong("The reason", body.reason)) throw new Error(tooLong("The reason", body.reason));
      if (decision === "once" && !editor.hidden && body.edited === undefined) throw new Error("This call has an open edit. Approve it here, or drop the edit.");
      settle(await api("escalations/" + e.id, "POST", { decision, ...body }));
    });
  }

  adjust();
  return self;
}
