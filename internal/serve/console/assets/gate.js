// What the quotas have used, and what shadow mode would have decided.

import { api } from "./api.js";
import { bar, callLink, chip, h, marked, redrawn, sessionLink, table, time } from "./dom.js";

function draw({ quotas, more, shadows, limit }) {
  return [
    h("h2", "Quotas"),
    quotas.length === 0 ? h("p.empty", "The config has no quotas.") :
      table(["Quota", "For", "Share.wide.share", "Used.number", "Max.number"], quotas.map((q) => [
        [h("b", marked(q.name)), " ", q.shadow && chip("shadow"), h("p.note", "over " + q.window)], h("span.mono", marked(q.per)), bar(0, q.share, q.share >= 1 ? "bad" : "good"), q.used, q.max,
      ])),
    more && h("p.note", "Only the pools that were used last are shown."),
    h("h2", "Shadow decisions"),
    shadows.length === 0 ? h("p.empty", "Nothing in shadow mode has applied to a recent call.") : [
      table(["Call", "Would", "By"], shadows.map((s) => [
        [callLink(s.id, h("b.mono", marked(s.tool))), " ", marked(s.gist), h("p.note", time(s.created), " · ", sessionLink(s.session))],
        chip(s.decision, { deny: "bad", ask: "warn" }[s.decision] ?? "good"), [marked(s.name), h("p.note", marked(s.reason))],
      ])),
      h("p.note", `At most the latest ${limit} calls are shown.`),
    ],
  ];
}

export function gatePage() {
  const body = h("div.tools");
  const redraw = redrawn(body, draw);
  return { title: "Gate", every: 5000, update: async () => redraw(await api("gate")), element: h("div", h("div.heading", h("h1", "Gate")), body) };
}
