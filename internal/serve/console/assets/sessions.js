// The list of sessions.

import { api } from "./api.js";
import { h, number, redrawn, sessionLink, table, time } from "./dom.js";

export function sessionsPage() {
  const list = h("div");
  const draw = redrawn(list, ({ sessions, window, limit }) => sessions.length === 0 ? h("p.empty", "No call has been made yet.") : [
    table(["Session", "Calls.number", "Failed.number", "Refused.number.wide", "Last call.number"],
      sessions.map((s) => [sessionLink(s.session), number(s.calls), number(s.failed), number(s.refused), time(s.last)])),
    h("p.note", `Up to ${limit} sessions, counted over the latest ${number(window)} calls. Open an older one by its id, or find it under Calls.`),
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
