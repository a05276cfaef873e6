// The way to the sidecar. The token is in localStorage, which unlike a cookie belongs to one port.

// The requests that are under way, with the time at which each began.
const underWay = new Map();

// hangs reports whether the sidecar has left a request unanswered for a while.
export const hangs = () => [...underWay.values()].some((since) => performance.now() - since > 3000);

// A request with a signal may take as long as it needs.
export async function api(path, method = "GET", body = undefined, signal = undefined) {
  const request = Symbol();
  if (!signal) underWay.set(request, performance.now());
  try {
    return await ask(path, method, body, signal ?? AbortSignal.timeout(60_000));
  } finally {
    underWay.delete(request);
  }
}

// inTurns calls work for each item, a few at a time. A browser has six connections, and the poll needs one.
export async function inTurns(items, work) {
  const rest = items.values();
  await Promise.all(Array.from({ length: 4 }, async () => {
    for (const item of rest) await work(item);
  }));
}

async function ask(path, method, body, signal) {
  let response;
  try {
    response = await fetch("api/" + path, {
      method,
      credentials: "same-origin", // For a client certificate. The sidecar reads no cookie.
      headers: { Authorization: "Bearer " + (localStorage.getItem("token") ?? ""), "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal,
    });
  } catch {
    throw new Error("The sidecar does not answer." + (method === "GET" ? "" : " What you sent may or may not have arrived; sending it again is harmless."));
  }
  if (response.headers.get("Content-Type") === "application/octet-stream") return response.blob();
  const value = response.headers.get("Content-Type") === "application/json" ? await response.json() : { error: await response.text() };
  if (!response.ok) {
    throw Object.assign(new Error(value.error.charAt(0).toUpperCase() + value.error.slice(1)), { status: response.status });
  }
  return value;
}

export async function logIn(secret) {
  const { token, command, who } = await api("login", "POST", { secret });
  localStorage.setItem("command", command);
  localStorage.setItem("who", who);
  localStorage.setItem("token", token);
}

// logOut forgets the token at once, whatever the sidecar will say.
export function logOut() {
  const ended = api("logout", "POST");
  localStorage.removeItem("who");
  localStorage.removeItem("token");
  return ended;
}
