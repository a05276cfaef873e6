// The timeline of one session.

import { address, bind, params } from "./address.js";
import { api } from "./api.js";
import { chip, h, marked, redrawn, time } from "./dom.js";
import { row } from "./row.js";

const maxRows = 2000;
const kinds = { "": "All calls", failed: "Failed", refused: "Refused", running: "Waiting or running", wrote: "Changed something", unconfined: "Unconfined" };

// callPage is the timeline of a call's session, open at that call.
export function callPage(id) {
  const element = h("div");
  let timeline;

  async function update() {
    if (!timeline) {
      const call = await api("calls/" + id).catch((error) => {
        if (error.status !== 404) throw error;
        element.replaceChildren(h("div.heading", h("h1", "Call")), h("p.empty", "The journal holds no such call. It may have been erased, or be past the retention time."));
      });
      if (!call || timeline) return;
      timeline = timelinePage(call.session.key, call);
      element.replaceChildren(timeline.element);
    }
    await timeline.update();
  }

  return { title: "Call", every: 900, update, element, leave: () => timeline?.leave() };
}

// timelinePage shows the calls that fit the address: the latest or those up to a call, and then follows the session;
// or only the page before a position.
export function timelinePage(key, at) {
  const kind = h("select", { name: "kind", ariaLabel: "Kind of call" }, Object.entries(kinds).map(([value, words]) => h("option", { value }, words)));
  const search = h("input", { name: "search", type: "search", ariaLabel: "Search the session", placeholder: "Search the session" });
  const [title, body] = [h("h1", "Session"), h("div")];
  const earlier = h("a", { hidden: true }, "Earlier calls");
  const latest = h("a", { href: "#/sessions/" + key, hidden: !at && !params().has("before") }, "Latest calls");
  let shown;

  function start(from) {
    shown?.leave();
    shown = calls(key, from, (page) => {
      title.replaceChildren(h("span", "Session ", h("span.mono", marked(page.session.name))));
      Object.assign(earlier, { hidden: !page.more, href: `#/sessions/${key}?${address({ before: page.calls[0]?.position }).split("?")[1]}` });
    });
    body.replaceChildren(shown.element);
  }

  bind({ kind, q: search }, () => {
    history.replaceState(null, "", address({ before: "" }).replace(/^[^?]*/, () => "#/sessions/" + key));
    start();
    shown.update().catch(() => {}); // The next poll tells of a fault.
  })();
  start(at);
  return {
    title: "Session", every: 900, update: () => shown.update(), leave: () => shown.leave(),
    element: h("div", h("div.heading", title, earlier, latest), h("div.toolbar", kind, search), body),
  };
}

// calls is the list for one state of the address.
function calls(key, at, firstPage) {
  const filter = new URLSearchParams([...params()].filter(([name]) => name === "q" || name === "kind"));
  const before = params().get("before");
  const [rows, batches, loading] = [new Map(), new Map(), new AbortController()];
  const list = h("div.timeline");
  const [liveList, fileList, note] = [h("div"), h("div"), h("p.note")];
  let after, page;

  const drawLive = redrawn(liveList, (all) => all.length > 0 && h("div.timeline", all.map((e) => h("div.call", h(e.status === "waiting" ? "a.line" : "div.line",
    { href: "#/inbox?q=" + e.id }, time(e.start), h("span.what", h("b", marked(e.tool)), h("span.gist", marked(e.gist))), h("span.status", chip(e.status)))))));
  const drawFiles = redrawn(fileList, (files) => files.length > 0 && [h("h3", "Files touched"),
    h("ul.files", files.map(([path, wrote]) => h("li", h("code", marked(path)), " ", chip(wrote ? "changed" : "read", wrote ? "warn" : "plain"))))]);

  function batchOf({ batch, start }) {
    if (!batches.has(batch)) batches.set(batch, { call: { id: batch }, element: h("div.call.batch", h("div.line", time(start), h("span.what.note", "One batch"))) });
    return batches.get(batch);
  }

  // arrange puts each call under its parent, which the journal may have recorded after it, or under its batch.
  function arrange() {
    const all = [...new Set([...rows.values()].flatMap((r) => (r.call.batch ? [batchOf(r.call), r] : [r])))];
    const children = Map.groupBy(all, (r) => (rows.has(r.call.parent) ? r.call.parent : r.call.batch ?? ""));
    let place = 0;
    const visit = (r, depth) => {
      if (list.children[place] !== r.element) list.insertBefore(r.element, list.children[place] ?? null);
      place++;
      r.element.style.setProperty("--depth", depth);
      for (const child of children.get(r.call.id) ?? []) visit(child, depth + 1);
    };
    for (const r of children.get("") ?? []) visit(r, 0);
    const asked = new Set([...rows.values()].filter((r) => r.shown.status === "waiting").flatMap((r) => [r.call.escalation, r.call.callId]));
    const waiting = page.waiting.filter((e) => !asked.has(e.id) && !(e.callId && asked.has(e.callId)));
    const running = page.running.filter((c) => !rows.has(c.id) && !page.waiting.some((e) => e.callId === c.callId && e.tool === c.tool));
    drawLive([...running.map((c) => ({ ...c, ms: 0 })), ...waiting]);
    const files = new Map();
    for (const { call } of rows.values()) {
      for (const path of call.status === "ok" ? call.paths : []) files.set(path, files.get(path) || call.wrote);
      for (const path of call.changed) files.set(path, true);
    }
    drawFiles([...files].sort());
    if (rows.size >= maxRows) note.textContent = "This page is full. Reload it to see the latest calls.";
    else if (rows.size + running.length + waiting.length > 0) note.textContent = "";
    else note.textContent = filter.size ? "No call of this session matches the filter." : "The journal holds no call of this session.";
  }

  async function load() {
    const first = after === undefined;
    const from = first ? "before=" + (before ?? (at?.position ? at.position + 1 : 0)) : "after=" + after;
    page = await api(`calls?session=${key}&${from}&${filter}`, "GET", undefined, loading.signal);
    if (first) firstPage(page);
    // On PostgreSQL a call can commit after a later one, so what lies past the watermark is read again.
    after = Math.min(page.watermark, (first ? at?.position : page.more && page.calls.at(-1).position) || Infinity);
    for (const call of page.calls.filter((call) => !rows.has(call.id))) rows.set(call.id, row(call));
  }

  async function update() {
    try {
      if (!page || (!before && rows.size < maxRows)) await load();
    } catch (error) {
      if (loading.signal.aborted) return;
      throw error;
    }
    const all = [...rows.values()];
    const decided = (c) => c.status === "waiting" && !page.waiting.some((e) => e.id === c.escalation);
    const stale = all.filter(({ call }) => decided(call) || ["running", "still running", "outcome unknown"].includes(call.status));
    for (const r of stale.slice(-20)) await r.reload();
    const longest = Math.max(1, ...all.map((r) => r.call.ms));
    const waits = (c) => c.status === "running" && c.callId && page.waiting.some((e) => e.callId === c.callId);
    for (const r of all) r.show(waits(r.call) ? { ...r.call, status: "waiting" } : r.call, longest);
    arrange();
    const linked = rows.get(at?.id)?.element;
    if (linked && !linked.classList.contains("linked")) {
      linked.classList.add("linked");
      linked.open = true;
      linked.scrollIntoView({ block: "center" });
    }
  }

  return { update, leave: () => loading.abort(), element: h("div", list, liveList, note, fileList) };
}
