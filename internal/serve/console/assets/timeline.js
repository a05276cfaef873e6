// The timeline of one session.

import { api } from "./api.js";
import { bar, chip, duration, fields, h, inUse, marked, redrawn, time, tone } from "./dom.js";

const maxRows = 2000;
// On PostgreSQL a call can commit after a later one, so each poll reads the last few again.
const overlap = 5;

const kinds = {
  "All calls": () => true,
  "Failed": (c) => ["failed", "outcome unknown"].includes(c.status) || c.status.startsWith("exit "),
  "Refused": (c) => ["refused", "denied later"].includes(c.status),
  "Waiting or running": (c) => ["waiting", "running", "still running"].includes(c.status),
  "Changed something": (c) => c.wrote,
  "Unconfined": (c) => c.unconfined,
};

// timelinePage shows the latest calls and follows the session, or shows the page before a position.
export function timelinePage(key, before) {
  const rows = new Map();
  const title = h("h1", "Session");
  const earlier = h("a", { hidden: true }, "Earlier calls");
  const list = h("div.timeline");
  const [waitingList, fileList, note] = [h("div"), h("div"), h("p.note")];
  const kind = h("select", { name: "kind", ariaLabel: "Kind of call", onchange: arrange }, Object.keys(kinds).map((name) => h("option", name)));
  const search = h("input", { name: "search", type: "search", ariaLabel: "Filter by text", placeholder: "Filter by text", oninput: arrange });
  const positions = [];
  let loaded = false;
  let waiting = [];

  const drawWaiting = redrawn(waitingList, (all) => all.length > 0 && h("div.timeline", all.map((e) => h("div.call", h("a.line", { href: "#/inbox" },
    time(e.start), h("span.what", h("b", marked(e.tool)), h("span.gist", marked(e.gist))), h("span.status", chip("waiting")))))));
  const drawFiles = redrawn(fileList, (files) => files.length > 0 && [h("h3", "Files touched"),
    h("ul.files", files.map(([path, wrote]) => h("li", h("code", marked(path)), " ", chip(wrote ? "changed" : "read", wrote ? "warn" : "plain"))))]);

  function matches(c) {
    return kinds[kind.value](c) && [c.tool, c.gist, c.why, c.status, ...(c.paths ?? [])].join("\n").toLowerCase().includes(search.value.toLowerCase());
  }

  // arrange puts each call under its parent, which the journal may have recorded after it.
  function arrange() {
    const all = [...rows.values()];
    const children = Map.groupBy(all, (r) => (rows.has(r.call.parent) ? r.call.parent : ""));
    let at = 0;
    const visit = (r, depth) => {
      if (list.children[at] !== r.element) list.insertBefore(r.element, list.children[at] ?? null);
      at++;
      r.element.style.setProperty("--depth", depth);
      const below = (children.get(r.call.id) ?? []).map((child) => visit(child, depth + 1));
      r.element.hidden = !matches(r.shown) && !below.includes(true);
      return !r.element.hidden;
    };
    const shown = (children.get("") ?? []).map((r) => visit(r, 0)).includes(true);
    const asked = new Set(all.filter((r) => r.shown.status === "waiting").flatMap((r) => [r.call.escalation, r.call.callId]));
    drawWaiting(waiting.filter((e) => !asked.has(e.id) && !(e.callId && asked.has(e.callId)) && matches({ ...e, status: "waiting" })));
    const files = new Map();
    for (const { call } of all.filter((r) => r.call.status === "ok")) {
      for (const path of call.paths) files.set(path, files.get(path) || call.wrote);
    }
    drawFiles([...files].sort());
    list.hidden = !shown;
    if (rows.size >= maxRows) note.textContent = "This page is full. Reload it to see the latest calls.";
    else if (shown || waitingList.innerText) note.textContent = "";
    else note.textContent = rows.size ? "No call on this page matches the filter." : "The journal holds no call of this session.";
  }

  async function load() {
    const from = loaded ? "&after=" + (positions.at(-overlap) ?? (positions[0] ?? 1) - 1) : before ? "&before=" + before : "";
    const page = await api("calls?session=" + key + from);
    if (!loaded) {
      title.append(" ", h("span.mono", marked(page.session.name)));
      Object.assign(earlier, { hidden: !page.more, href: `#/sessions/${key}/${page.calls[0]?.position}` });
    }
    loaded = true;
    waiting = page.waiting;
    for (const call of page.calls.filter((call) => !rows.has(call.id))) {
      positions.push(call.position);
      rows.set(call.id, row(call));
    }
  }

  async function update() {
    if (!loaded || (!before && rows.size < maxRows)) await load();
    const all = [...rows.values()];
    const decided = (c) => c.status === "waiting" && !waiting.some((e) => e.id === c.escalation);
    const stale = all.filter(({ call }) => decided(call) || ["running", "outcome unknown"].includes(call.status));
    for (const r of stale.slice(-20)) await r.reload();
    const longest = Math.max(1, ...all.map((r) => r.call.ms));
    all.forEach((r, i) => r.show(sinceThen(r.call, all, i), longest));
    arrange();
  }

  // sinceThen gives a call the status that later calls and the inbox tell of.
  function sinceThen(c, all, i) {
    if (c.status === "running" && c.callId && waiting.some((e) => e.callId === c.callId)) return { ...c, status: "waiting" };
    const end = c.status === "still running" && all.slice(i).find(({ call }) => call.process === c.process && call.status !== c.status);
    return end ? { ...c, status: "ended later", why: `A later call saw it end: ${end.call.status}.` } : c;
  }

  const latest = before && h("a", { href: "#/sessions/" + key }, "Latest calls");
  const element = h("div", h("div.heading", title, earlier, latest), h("div.toolbar", kind, search), list, waitingList, note, fileList);
  return { title: "Session", every: 900, update, element };
}

function row(call) {
  const summary = h("summary");
  const body = h("div.detail");
  const element = h(call.parent ? "details.call.nested" : "details.call", {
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
    c.paths.length > 0 && [h("h3", "Files"), h("ul", c.paths.map((path) => h("li", h("code", marked(path)))))],
    c.gatedBy.length + c.shadows.length > 0 && [
      h("h3", "The gate"),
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
    h("p.note", [c.approval, c.resolution, c.code, c.id].filter(Boolean).join(" · ")));
}
