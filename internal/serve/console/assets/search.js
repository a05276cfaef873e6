// The search over all sessions, and its export.

import { address, params } from "./address.js";
import { api } from "./api.js";
import { callLink, chip, h, marked, sender, sessionLink, table, time } from "./dom.js";

const statuses = ["ok", "failed", "refused", "approval_required", "skipped", "outcome_unknown"];
// The address holds times in UTC, so that a link means the same to a colleague elsewhere.
const toLocal = (iso) => (Date.parse(iso) ? new Date(Date.parse(iso) - new Date(iso).getTimezoneOffset() * 60_000).toISOString().slice(0, 16) : "");
const isTime = (control) => control.type === "datetime-local";

export function searchPage() {
  const asked = params();
  const input = (name, label, type = "search") => h("label.filter", label, h("input", { name, type, autocomplete: "off" }));
  const form = h("form.filters", { onsubmit: submit },
    input("q", "Text in the arguments or the result"), input("principal", "Principal"), input("session", "Session"), input("tool", "Tool"),
    input("label", "Label, as name=value"),
    h("label.filter", "Status", h("select", { name: "status" }, h("option", { value: "" }, "Any"), statuses.map((value) => h("option", { value }, value.replace("_", " "))))),
    input("since", "From", "datetime-local"), input("until", "Until", "datetime-local"), h("button.primary", "Search"));
  const controls = [...form.elements].filter((control) => control.name);
  for (const control of controls) control.value = isTime(control) ? toLocal(asked.get(control.name)) : asked.get(control.name) ?? "";

  const running = new AbortController();
  const results = h("div", h("p.empty", "Searching… ", h("button", { value: "cancel", onclick: () => running.abort() }, "Cancel")));
  const problem = h("p.problem", { role: "alert" });
  const send = sender(problem);
  const exportAs = (format, label) => h("button", { value: format, onclick: () => send(label, () => save(format)) }, label);

  function submit(event) {
    event.preventDefault();
    const values = controls.map((control) => [control.name, isTime(control) && control.value ? new Date(control.value).toISOString() : control.value]);
    const next = address({ ...Object.fromEntries(values), before: "" });
    if (next === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = next;
  }

  async function save(format) {
    const href = URL.createObjectURL(await api(`export?format=${format}&${asked}`, "GET", undefined, running.signal));
    h("a", { href, download: "calls." + format }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  function draw({ calls, more }) {
    if (calls.length === 0) return h("p.empty", "No call matches.");
    return h("div", table(["Call", "Session.wide.share", "Status.number"], calls.map((c) => [
      [callLink(c.id, h("b.mono", marked(c.tool || "(no name)"))), " ", marked(c.gist), h("p.note", time(c.start), c.principal && ` · for ${c.principal}`)],
      sessionLink(c.session), chip(c.status),
    ])), more && h("a", { href: address({ before: calls.at(-1).position }) }, "Older calls"));
  }

  api("search?" + asked, "GET", undefined, running.signal)
    .then(draw, (error) => h("p.empty", running.signal.aborted ? "The search was cancelled." : error.message))
    .then((drawn) => results.replaceChildren(drawn));
  return {
    title: "Calls", every: Infinity, update: () => {}, leave: () => running.abort(),
    element: h("div", h("div.heading", h("h1", "Calls"), exportAs("jsonl", "Export JSON Lines"), exportAs("csv", "Export CSV")), form, problem, results),
  };
}
