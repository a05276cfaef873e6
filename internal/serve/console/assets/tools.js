// The health of upstreams, the names that models invent, and the tools.

import { api } from "./api.js";
import { bar, chip, h, marked, number, redrawn, table } from "./dom.js";

const name = (text) => h("b.mono", marked(text));

// A string of JSON is one of YAML too, whatever a model put in the name.
const aliasLine = ({ name, aliasOf: tool }) => tool &&
  h("p.note", "To accept it, add under tools: ", h("span.mono", marked(`${JSON.stringify(tool)}: {aliases: [${JSON.stringify(name)}]}`)));

function draw({ upstreams, invented, tools, total, window }) {
  return [
    h("h2", "Sources and upstreams"),
    table(["Name", "State", "Tools.number"], upstreams.map((u) => [
      [name(u.name), u.reason && h("p.note", marked(u.reason))],
      [u.state && chip(u.state), " ", u.circuit && (u.circuit === "closed" ? !u.state && chip("circuit closed", "good") : chip("circuit " + u.circuit, "bad"))],
      u.state ? number(u.tools) : "",
    ])),
    h("h2", "Names that models invent"),
    invented.length === 0 ? h("p.empty", "Every recent call named a tool.") :
      table(["Name", "Suggested instead", "Frequency.wide.share", "Calls.number"], invented.map((i) => [
        name(i.name || "(no name)"), [h("span.mono", i.suggestions.join(", ")), aliasLine(i)], bar(0, i.calls / invented[0].calls, "warn"), number(i.calls),
      ])),
    h("h2", tools.length < total ? `The ${number(tools.length)} most used of ${number(total)} tools` : "All tools"),
    table(["Name", "Source.wide.source", "Calls.number", "Failed.number", "Refused.number.wide"], tools.map((t) => [
      [name(t.name), " ", t.readOnly && chip("read-only"), h("p.note", marked(t.description))],
      t.source, number(t.calls), number(t.failed), number(t.refused),
    ])),
    h("p.note", `Counts are of the latest ${number(window)} calls.`),
  ];
}

export function toolsPage() {
  const body = h("div.tools");
  const redraw = redrawn(body, draw);
  return { title: "Tools", every: 5000, update: async () => redraw(await api("tools")), element: h("div", h("div.heading", h("h1", "Tools")), body) };
}
