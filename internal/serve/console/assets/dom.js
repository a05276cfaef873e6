// Building blocks of the pages. A string only ever becomes a text node.

// h("p.note", {id: "x"}, "text", child) makes an element. The properties are optional, and children
// that are false, null or undefined are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

// marked draws the eye to the escapes that stand for invisible characters.
export function marked(text) {
  const parts = text.split(/((?:\\u[0-9a-f]{4}|\\U[0-9a-f]{8})+)/);
  return parts.length > 2000 ? text : parts.map((part, i) => (i % 2 ? h("mark", part) : part));
}

const tones = {
  ok: "good", up: "good", closed: "good", running: "info", starting: "info", failed: "bad", down: "bad", open: "bad",
  refused: "warn", "half-open": "warn", "outcome unknown": "bad", "approval required": "info", waiting: "info",
  "still running": "info", "denied later": "warn", applied: "good",
};
export const tone = (word) => tones[word] ?? (word.startsWith("exit ") ? "bad" : "plain");
export const chip = (text, kind = tone(text)) => h("span.chip." + kind, text);
export const sessionLink = (session) => h("a", { href: "#/sessions/" + session.key }, session.name);
export const callLink = (id, ...words) => h("a", { href: "#/calls/" + id }, words);
export const number = (n) => n.toLocaleString();

export function time(iso) {
  const date = new Date(iso);
  const today = date.toDateString() === new Date().toDateString();
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const format = today ? { ...clock, second: "2-digit" } : { ...clock, month: "short", day: "numeric" };
  return h("time", { dateTime: iso, title: date.toString() }, date.toLocaleString([], format));
}

export function duration(ms) {
  if (ms < 0.1) return "<0.1 ms";
  if (ms < 1000) return ms.toFixed(ms < 10 ? 1 : 0) + " ms";
  return ms < 120_000 ? (ms / 1000).toFixed(1) + " s" : (ms / 60_000).toFixed(1) + " min";
}

// bar draws a stretch of a whole. Both numbers are fractions.
export function bar(from, length, kind) {
  const fill = h("span." + kind);
  fill.style.marginLeft = `min(${Math.max(from, 0) * 100}%, 100% - 4px)`;
  fill.style.width = length * 100 + "%";
  return h("span.bar", { ariaHidden: "true" }, fill);
}

// table takes headings such as "Calls.number", whose classes go to the whole column.
export function table(headings, rows) {
  const classes = headings.map((heading) => heading.replace(/^[^.]*/, ""));
  return h("table",
    h("thead", h("tr", headings.map((heading, i) => h("th" + classes[i], { scope: "col" }, heading.split(".")[0])))),
    h("tbody", rows.map((row) => h("tr", row.map((cell, i) => h("td" + classes[i], cell))))));
}

// inUse reports whether replacing the element would pull something from under the operator.
export function inUse(element) {
  const selection = getSelection();
  return element.matches(":focus-within") || !!element.querySelector("tbody:has(a):hover") ||
    (!selection.isCollapsed && element.contains(selection.anchorNode));
}

// redrawn returns a function that draws data into the element, if it is new and the element is not in use.
export function redrawn(element, draw) {
  let last;
  return (data) => {
    const next = JSON.stringify(data);
    if (next === last || (last && inUse(element))) return;
    last = next;
    element.replaceChildren(h("div", draw(data)));
  };
}

function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  // A removed "-- comment" also starts with three dashes, so a header is known by its neighbours.
  const header = (i) => lines[i]?.startsWith("--- ") && lines[i + 1]?.startsWith("+++ ") && lines[i + 2]?.startsWith("@@");
  const runs = [];
  lines.forEach((line, i) => {
    const file = header(i) || header(i - 1) || /^(\*\*\* |diff )/.test(line);
    const kind = file ? "file" : { "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same";
    if (runs.at(-1)?.kind !== kind) runs.push({ kind, text: "" });
    runs.at(-1).text += line + "\n";
  });
  return runs.length > 20_000 ? h("pre", text) : h("pre.diff", runs.map((run) => h("span." + run.kind, marked(run.text))));
}

// preview shows what a call will change: its opening lines, and then a diff if it has one.
export function preview(text, isDiff) {
  const [words, ...rest] = isDiff ? text.split("\n\n") : [text];
  const line = (s) => h(/^DELETES |a LINK|^Runs outside|will fail/.test(s) ? "p.alarm" : "p", marked(s));
  return h("div.preview", h("h3", "What will happen"), words.trimEnd().split("\n").map(line), rest.length > 0 && diff(rest.join("\n\n")));
}

// tooLong says that a text is over a limit, which the sidecar counts in bytes of UTF-8, or gives "".
export function tooLong(what, text, limit = 4096) {
  const bytes = new TextEncoder().encode(text).length;
  return bytes > limit ? `${what} has ${number(bytes)} bytes, and the limit is ${number(limit)}.` : "";
}

// sender gives a function that sends one request at a time, and tells in a line what becomes of each click.
export function sender(line) {
  let sending = "";
  const say = (words, isProblem) => {
    line.textContent = words;
    line.classList.toggle("busy", !isProblem);
  };
  return async (label, send) => {
    if (sending) return say(`“${sending}” is still on its way, so “${label}” was not sent.`, true);
    sending = label;
    const words = `Sent “${label}”. Waiting for the sidecar…`;
    say(words, false);
    try {
      await send();
      say(line.textContent === words ? "" : line.textContent.replace("is still on its way", "came first"), false);
    } catch (error) {
      say(error.message, true);
    }
    sending = "";
  };
}

// fields shows a call's arguments. Nothing is folded, cut, or left to scroll out of sight.
export function fields(all) {
  if (all.length === 0) return h("p.note", "No arguments.");
  return h("dl.fields", all.map(({ name, kind, value }) => {
    const block = kind === "command" || kind === "diff" || (kind !== "justification" && value.includes("\n"));
    let shown;
    if (kind === "diff") shown = diff(value);
    else if (kind === "justification") shown = h("blockquote", h("span.note", "The model says: "), marked(value));
    else shown = h(block ? "pre." + kind : "code", marked(value));
    return h(block || !name ? "div.block" : "div", h("dt", marked(name)), h("dd", shown));
  }));
}
