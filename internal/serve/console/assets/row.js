// One call in a timeline, and what it opens to.

import { api } from "./api.js";
import { bar, callLink, chip, duration, fields, h, inUse, marked, sender, time, tone } from "./dom.js";

export function row(call) {
  const summary = h("summary");
  const body = h("div.detail");
  const element = h(call.parent || call.batch ? "details.call.nested" : "details.call", {
    id: "call-" + call.id,
    ontoggle: () => element.open && reload(true).catch((error) => body.replaceChildren(h("p.problem", error.message))),
  }, summary, body);
  const self = { element, call, shown: call, reload, show };
  let drawn, track;

  async function reload(asked) {
    try {
      self.call = await api("calls/" + call.id);
    } catch (error) {
      if (error.status !== 404 || asked) throw error;
      self.call = { ...self.call, status: "removed" }; // It turned out to be a replay, or was pruned.
      return;
    }
    // Growing would move the rows below, so a running call waits while the pointer is on one.
    const held = inUse(body) || element.matches(":has(~ :hover)");
    const open = ["running", "outcome unknown"].includes(self.call.status);
    if (element.open && (asked || !held || !open)) body.replaceChildren(detail(self.call));
  }

  function show(c, longest) {
    self.shown = c;
    const now = [c.status, c.ms, c.why].join();
    if (now !== drawn) draw(c);
    drawn = now;
    track.firstChild.style.width = (c.ms / longest) * 100 + "%";
  }

  function draw(c) {
    track = bar(0, 0, tone(c.status));
    const under = [c.waitMs >= 100 && `Waited ${duration(c.waitMs)} for approval`, c.resolution || c.why].filter(Boolean).join(" · ");
    summary.replaceChildren(time(c.start),
      h("span.what", h("b", marked(c.tool || "(no name)")), c.repaired && chip("repaired", "info"), c.edited && chip("edited", "info"),
        c.unconfined && chip("unconfined", "bad"), c.shadowed && chip("shadow"), c.attempts > 1 && chip(c.attempts + " attempts", "warn"),
        h("span.gist", marked(c.gist))),
      h("span.status", chip(c.status)), track, h("span.took", c.ms > 0 ? duration(c.ms) : ""), h("span.because.note", { hidden: !under }, marked(under)));
  }

  return self;
}

const pathList = (all) => h("ul", all.map((path) => h("li", h("code", marked(path)))));

function detail(c) {
  const whole = Math.max(c.waitMs + c.ms, 0.001);
  const stretch = (name, s, kind) => h("div.stretch", h("span", name), bar(s.at / whole, s.ms / whole, kind), h("span.took", duration(s.ms)));
  return h("div",
    c.repairs.length > 0 && [
      h("h3", c.edited ? "The approver's edit" : "Repairs"),
      h("div.pair",
        h("div", h("p.note", "Before"), h("pre.removed", marked(c.before))),
        h("div", h("p.note", "After"), h("pre.added", marked(c.after)))),
      h("ul", c.repairs.map((r) => h("li", h("code", r.kind), " ", r.path && [h("code", marked(r.path)), " "], marked(r.detail)))),
    ],
    h("h3", "Arguments"), fields(c.fields),
    c.paths.length > 0 && [h("h3", "Files"), pathList(c.paths)],
    c.changed.length > 0 && [h("h3", "Changed"), pathList(c.changed), undoRow(c.id)],
    c.gatedBy.length + c.shadows.length > 0 && [
      h("h3", "The gate"), c.gateReason && h("p.why", marked(c.gateReason)),
      h("ul", c.gatedBy.length > 0 && h("li", "Stopped by ", marked(c.gatedBy.join(", "))),
        c.shadows.map((s) => h("li", "In shadow, ", marked(s.name), ` would ${s.decision}. `, marked(s.reason)))),
    ],
    c.waitMs > 0 && c.ms > 0 && [stretch("Waiting", { at: 0, ms: c.waitMs }, "plain"), stretch("Running", { at: c.waitMs, ms: c.ms }, "good")],
    c.dispatches.length > 1 && [
      h("h3", "Attempts"),
      c.dispatches.map((d, i) => [stretch("Attempt " + (i + 1), d, d.error ? "bad" : "good"), d.error && h("p.note.under", marked(d.error))]),
    ],
    c.phases.length > 0 && [
      h("h3", "Build"),
      c.phases.map((p) => h("details.phase", h("summary", stretch(p.name, p, { failed: "bad", fixing: "warn", complete: "good" }[p.name] ?? "info")), h("pre", marked(p.log)))),
    ],
    c.text && [h("h3", "What the model was told"), h("pre.result", { tabIndex: 0 }, marked(c.text))],
    h("p.note", [c.approval, c.resolution, c.code].filter(Boolean).map((words) => words + " · "), callLink(c.id, c.id)));
}

// undoRow first says what an undo would do, and does it at the second click.
function undoRow(id) {
  const [told, problem] = [h("div"), h("p.problem", { role: "alert" })];
  const send = sender(problem);
  const paths = (title, all) => all.length > 0 && [h("p.note", title), pathList(all)];
  let dryRun = true;
  const button = h("button", { value: "undo", onclick: () => send(button.textContent, async () => {
    const done = await api(`calls/${id}/undo`, "POST", { dryRun });
    told.replaceChildren(h("div", paths(dryRun ? "This would restore:" : "Restored:", done.restored), paths("Changed since, and left alone:", done.conflicts),
      done.restored.length === 0 && h("p.note", "Nothing to restore."), done.id && h("p.note", "To take this back: ", h("code", "sidecar undo " + done.id))));
    Object.assign(button, { hidden: !dryRun || done.restored.length === 0, textContent: "Restore these" });
    dryRun = false;
  }) }, "Undo…");
  return h("div.undo", told, button, problem);
}
