// Sends requests to the server.

/** Where a 401 sends the browser. A page in someone else's app, which has a sign-in of its own, clears it. */
export const signIn = { path: "/sign-in" };

/**
 * Sends a request, and resolves to the response. A body is sent as JSON, unless it is a file or another Blob.
 * An error has a `message` for people and the server's `code`.
 */
export async function request(path, { method = "GET", query = {}, body, ...options } = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((item) => [key, item]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  const isJson = body && !(body instanceof Blob);
  const headers = { ...(isJson && { "content-type": "application/json" }), ...options.headers };
  let response;
  try {
    response = await fetch(`${path}${path.includes("?") ? "&" : "?"}${search}`, { ...options, method, headers, body: isJson ? JSON.stringify(body) : body });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw Object.assign(new Error("The server does not answer. Is it running?"), { code: "unreachable" });
  }
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  if (response.status === 401 && signIn.path) {
    location.assign(signIn.path + location.hash);
    signIn.path = null; // a user who chooses to stay with unsaved edits is not asked again at every poll
  }
  throw Object.assign(new Error(problem.detail ?? `The server answered ${response.status}.`), { code: problem.code });
}

/** Sends a request, and resolves to its JSON reply. */
export async function call(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json();
}

/** Resolves to a response's body as a Blob. If the body has more than `limit` bytes, stops reading and resolves to null. */
export async function readAtMost(response, limit) {
  const [reader, parts] = [response.body.getReader(), []];
  for (let part, size = 0; !(part = await reader.read()).done; parts.push(part.value)) {
    if ((size += part.value.length) <= limit) continue;
    await reader.cancel();
    return null;
  }
  return new Blob(parts);
}

/** Yields the non-empty lines of a response as they arrive. */
export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const [first, ...others] = part.value.split("\n");
    const complete = [rest + first, ...others];
    rest = complete.pop();
    yield* complete.filter(Boolean);
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `work` every `ms` while the tab is visible, until `signal` aborts. */
export async function poll(signal, ms, work) {
  for (await pause(ms); !signal.aborted; await pause(ms)) if (!document.hidden) await work();
}
