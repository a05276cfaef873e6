// The way to the sidecar. The token is in localStorage, which unlike a cookie belongs to one port.

export async function api(path, method = "GET", body = undefined) {
  let response;
  try {
    response = await fetch("api/" + path, {
      method,
      credentials: "same-origin", // For a client certificate. The sidecar reads no cookie.
      headers: { Authorization: "Bearer " + (localStorage.getItem("token") ?? ""), "Content-Type": "application/json" },
      body: JSON.stringify(body),
      signal: AbortSignal.timeout(60_000),
    });
  } catch {
    throw new Error("The sidecar does not answer.");
  }
  const value = response.headers.get("Content-Type") === "application/json" ? await response.json() : { error: await response.text() };
  if (!response.ok) {
    throw Object.assign(new Error(value.error.charAt(0).toUpperCase() + value.error.slice(1)), { status: response.status });
  }
  return value;
}

export async function logIn(secret) {
  localStorage.setItem("token", (await api("login", "POST", { secret })).token);
}

export async function logOut() {
  await api("logout", "POST");
  localStorage.removeItem("token");
}
