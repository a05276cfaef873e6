// The list of sessions, and the timeline of one.

import { api } from "./api.js";
import { bar, chip, duration, fields, h, inUse, marked, number, redrawn, sessionLink, table, time, tone } from "./dom.js";

const maxRows = 2000;
// On PostgreSQL a call can commit after a later one, so each poll reads the last few again.
const overlap = 5;

export function sessionsPage() {
  const list = h("div");
  const draw = redrawn(list, ({ sessions, window, limit }) => sessions.length === 0 ? h("p.empty", "No call has been made yet.") : [
    table(["Session", "Calls.number", "Failed.number", "Refused.number.wide", "Last call.number"],
      sessions.map((s) => [sessionLink(s.session), number(s.calls), number(s.failed), number(s.refused), time(s.last)])),
    h("p.note", `Up to ${limit} sessions, counted over the latest ${number(window)} calls. Open an older one by its id.`),
  ]);
  const find = h("input", {
    ariaLabel: "Open a session by its id", placeholder: "Open by id, then Enter",
    onkeydown: (event) => {
      if (event.key === "Enter" && find.value) location.hash = "#/sessions/" + encodeURIComponent(find.value);
    },
  });
  return {
    title: "Sessions", every: 5000, update: async () => draw(await api("sessions")),
    element: h("div", h("div.heading", h("h1", "Sessions"), find), list),
  };
}

// timelinePage shows the latest calls and follows the session, or shows the page before a position.
export function timelinePage(key, before) {
  const rows = new Map();
  const title = h("h1", "Session");
  const earlier = h("a", { hidden: true }, "Earlier calls");
  const list = h("div.timeline");
  const note = h("p.note");
  const positions = [];
  let loaded = false;

  async function update() {
    if (!loaded || (!before && rows.size < maxRows)) {
      const from = loaded ? "&after=" + (positions.at(-overlap) ?? (positions[0] ?? 1) - 1) : before ? "&before=" + before : "";
      const page = await api("calls?session=" + key + from);
      if (!loaded) {
        title.append(" ", h("span.mono", marked(page.session.name)));
        Object.assign(earlier, { hidden: !page.more, href: `#/sessions/${key}/${page.calls[0]?.position}` });
      }
      loaded = true;
      for (const call of page.calls.filter((call) => !rows.has(call.id))) {
        positions.push(call.position);
        rows.set(call.id, row(call));
        list.append(rows.get(call.id).element);
      }
    }
    for (const running of [...rows.values()].filter((r) => r.call.status === "running").slice(0, 20)) await running.reload();
    const longest = Math.max(1, ...[...rows.values()].map((r) => r.call.ms));
    for (const r of rows.values()) r.scale(longest);
    if (rows.size === 0) note.textContent = "The journal holds no call of this session.";
    else note.textContent = rows.size >= maxRows ? "This page is full. Reload it to see the latest calls." : "";
  }

  const latest = before && h("a", { href: "#/sessions/" + key }, "Latest calls");
  return { title: "Session", every: 900, update, element: h("div", h("div.heading", title, earlier, latest), list, note) };
}

function row(call) {
  const summary = h("summary");
  const body = h("div.detail");
  const element = h(call.nested ? "details.call.nested" : "details.call", {
    ontoggle: () => element.open && self.reload(true).catch((error) => body.replaceChildren(h("p.problem", error.message))),
  }, summary, body);
  let fill;
  const self = {
    element, call,
    scale: (longest) => (fill.style.width = (self.call.ms / longest) * 100 + "%"),
    async reload(asked) {
      try {
        self.call = await api("calls/" + call.id);
      } catch (error) {
        if (error.status !== 404 || asked) throw error;
        self.call = { ...self.call, status: "removed" }; // It turned out to be a replay, or was pruned.
        return drawSummary();
      }
      drawSummary();
      // Growing would move the rows below, so a running call waits while the pointer is on one.
      const held = inUse(body) || element.matches(":has(~ :hover)");
      if (element.open && (asked || !held || self.call.status !== "running")) body.replaceChildren(detail(self.call));
    },
  };

  function drawSummary() {
    const c = self.call;
    const track = bar(0, 0, tone(c.status));
    track.firstChild.style.width = fill?.style.width ?? "0";
    fill = track.firstChild;
    summary.replaceChildren(time(c.start),
      h("span.what", h("b", marked(c.tool || "(no name)")), c.repaired && chip("repaired", "info"), c.attempts > 1 && chip(c.attempts + " attempts", "warn"),
        h("span.gist", marked(c.gist))),
      h("span.status", chip(c.status)), track, h("span.took", duration(c.ms)));
  }

  drawSummary();
  return self;
}

function detail(c) {
  const whole = Math.max(c.ms, 0.001);
  const stretch = (name, s, kind) => h("div.stretch", h("span", name), bar(s.at / whole, s.ms / whole, kind), h("span.took", duration(s.ms)));
  return h("div",
    c.repaired && [
      h("h3", "Repairs"),
      h("div.pair",
        h("div", h("p.note", "Before"), h("pre.removed", marked(c.before))),
        h("div", h("p.note", "After"), h("pre.added", marked(c.after)))),
      h("ul", c.repairs.map((r) => h("li", h("code", r.kind), " ", r.path && [h("code", marked(r.path)), " "], marked(r.detail)))),
    ],
    h("h3", "Arguments"), fields(c.fields),
    c.dispatches.length > 1 && [
      h("h3", "Attempts"),
      c.dispatches.map((d, i) => [stretch("Attempt " + (i + 1), d, d.error ? "bad" : "good"), d.error && h("p.note.under", marked(d.error))]),
    ],
    c.phases.length > 0 && [
      h("h3", "Build"),
      c.phases.map((p) => h("details.phase", h("summary", stretch(p.name, p, { failed: "bad", fixing: "warn", complete: "good" }[p.name] ?? "info")), h("pre", marked(p.log)))),
    ],
    c.text && [h("h3", "What the model was told"), h("pre.result", { tabIndex: 0 }, marked(c.text))],
    h("p.note", [c.approval, c.code, c.id].filter(Boolean).join(" · ")));
}
