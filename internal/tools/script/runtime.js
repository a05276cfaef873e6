// What a script runs in. process.go describes the messages that __receive takes and __step gives.
"use strict";
(() => {
  const { parse, stringify, rawJSON } = JSON;
  const evaluate = eval;
  const maxLogChars = 1 << 20;

  // Whole numbers that a Number cannot hold are BigInts, wherever they come from.
  const unsafe = (digits) => /^-?\d{16,}$/.test(digits) && !Number.isSafeInteger(Number(digits));
  JSON.parse = (text, reviver) =>
    /\d{16}/.test(text)
      ? parse(text, function (key, value, { source }) {
          if (typeof value === "number" && unsafe(source)) value = BigInt(source);
          return reviver ? reviver.call(this, key, value) : value;
        })
      : parse(text, reviver);
  BigInt.prototype.toJSON = function () {
    return rawJSON(String(this));
  };

  const compile = (code) => evaluate(`(async function () {${code}\n})`);
  const compiles = (code) => {
    try {
      return Boolean(compile(code));
    } catch {
      return false;
    }
  };

  // exactLiterals makes BigInts of the long numbers in the code, and leaves those in its strings and comments alone. The
  // parser tells them apart: the one suffix is valid only in code, and the other only outside it.
  function exactLiterals(code) {
    const append = (ends, suffix) => [0, ...ends].map((from, i) => code.slice(from, ends[i])).join(suffix);
    const inCode = (ends) => {
      if (ends.length === 0 || compiles(append(ends, "/*${@}\n*/"))) return ends;
      if (ends.length === 1 || compiles(append(ends, "@"))) return [];
      return [...inCode(ends.slice(0, ends.length >> 1)), ...inCode(ends.slice(ends.length >> 1))];
    };
    const found = [...code.matchAll(/(?<![\w$.])[1-9]\d{15,}(?![\w$.])/g)].filter((m) => unsafe(m[0]));
    return found.length > 0 && compiles(code) ? append(inCode(found.map((m) => m.index + m[0].length)), "n") : code;
  }

  function fixTime(now) {
    const fixed = new Proxy(Date, {
      construct: (real, args, target) => Reflect.construct(real, args.length > 0 ? args : [now], target),
      apply: (real) => String(new real(now)),
    });
    Date.now = () => now;
    globalThis.Date = Date.prototype.constructor = fixed;
  }

  // Math.random is xorshift128 on the seed's first words.
  function fixRandom(seed) {
    let [x, y, z, w] = new Uint32Array(new Uint8Array(seed).buffer);
    const next = () => {
      const t = x ^ (x << 11);
      [x, y, z, w] = [y, z, w, w ^ (w >>> 19) ^ t ^ (t >>> 8)];
      return w >>> 0;
    };
    Math.random = () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
  }

  const lineOf = (error) => Number(/<input>:(\d+)/.exec(error?.stack)?.[1] ?? 0);
  const plain = (key, value) =>
    value instanceof Error ? { code: value.code, message: value.message }
    : value instanceof Map ? Object.fromEntries(value)
    : value instanceof Set ? [...value]
    : value;
  function show(value) {
    try {
      if (typeof value === "object" && !(value instanceof Error)) return stringify(value, plain);
    } catch {} // It refers to itself.
    return String(value);
  }

  let calls = [], waiting = [], log = [], logged = 0, end;

  const write = (...values) => {
    if (logged > maxLogChars) return;
    const line = values.map(show).join(" ");
    log.push(line.slice(0, maxLogChars - logged));
    if ((logged += line.length + 1) > maxLogChars) log.push("[The rest of the log is dropped.]");
  };
  globalThis.console = { log: write, info: write, warn: write, error: write, debug: write };

  // exactly refuses an argument that JSON would turn into another, such as null or {}.
  function exactly(key, value) {
    const name = key || "The argument";
    if (typeof value === "number" && unsafe(String(value)))
      throw new RangeError(`${name} is ${value}, a Number that may have lost digits. Keep such an id a BigInt or a string.`);
    if (value instanceof Promise) throw new TypeError(`${name} is a Promise. Put await before the call that gave it.`);
    const lost = typeof value === "number" ? !Number.isFinite(value) : this[key] instanceof Date && value === null;
    if (lost || typeof value === "function" || value instanceof RegExp)
      throw new TypeError(`${name} is ${typeof value === "function" ? "a function" : this[key]}, which a tool cannot be given.`);
    return plain(key, value);
  }
  const call = (name) => (args = {}) => {
    const error = new Error();
    calls.push({ name, arguments: stringify(args, exactly) ?? "null", line: lineOf(error) });
    return new Promise((resolve, reject) => waiting.push({ resolve, reject, error }));
  };
  globalThis.tools = new Proxy({}, { get: (_, name) => (typeof name === "string" && name !== "then" && name !== "toJSON" ? call(name) : undefined) });

  function fail(error) {
    // Where there is no memory for an error, the engine throws null.
    const exhausted = error === null || error instanceof InternalError || /^(stack overflow|out of memory)/.test(error?.message);
    end = { failure: { message: error === null ? "out of memory" : show(error), line: lineOf(error), exhausted } };
  }

  async function run({ code, now, seed }) {
    fixTime(now);
    fixRandom(seed);
    // A Markdown fence around the whole code can mean nothing else. Its lines stay, so that the others keep their numbers.
    const unfenced = code.replace(/^(\s*)```(?:js|javascript)?(\r?\n[^]*\n)```\s*$/i, "$1$2");
    const value = stringify(await compile(exactLiterals(unfenced))(), plain);
    end = { value };
  }

  function answer(answers) {
    const answered = waiting;
    waiting = [];
    answered.forEach(({ resolve, reject, error }, i) => {
      const { text = "", json, code, status } = answers[i];
      const output = json ? JSON.parse(json) : undefined;
      if (code) reject(Object.assign(error, { name: "ToolError", message: text, code, status, output }));
      else resolve(json ? output : text);
    });
  }

  Object.defineProperties(globalThis, {
    __receive: {
      value(line) {
        const message = parse(line);
        if (Array.isArray(message)) answer(message);
        else run(message).catch(fail);
      },
    },
    __step: {
      value() {
        const never = { failure: { message: "The script waits for a promise that nothing can settle." } };
        const step = stringify({ calls, log, ...(end ?? (calls.length === 0 && never)) });
        [calls, log] = [[], []];
        return step;
      },
    },
  });
})();
