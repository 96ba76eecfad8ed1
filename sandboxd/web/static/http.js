// Calling the server.

/** Resolves to the response. A failure's `message` is for people, and its `code` is the server's. */
export async function request(path, { method = "GET", query = {}, body, ...options } = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value].flat().map((each) => [key, each]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  const headers = { ...(body && { "content-type": "application/json" }), ...options.headers };
  let response;
  try {
    response = await fetch(`${path}?${search}`, { ...options, method, headers, body: body && JSON.stringify(body) });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw Object.assign(new Error("The server does not answer. Is it running?"), { code: "unreachable" });
  }
  if (response.ok) return response;
  const said = await response.json().catch(() => ({}));
  if (response.status === 401) location.assign(`/sign-in${location.hash}`);
  throw Object.assign(new Error(said.detail ?? `The server answered ${response.status}.`), { code: said.code });
}

export async function call(path, options) {
  const response = await request(path, options);
  return response.status === 204 ? null : response.json();
}

export async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
    const [first, ...others] = part.value.split("\n");
    const whole = [rest + first, ...others];
    rest = whole.pop();
    yield* whole.filter(Boolean);
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Calls `work` again after each pause, while the tab is in view, until `signal` aborts. */
export async function poll(signal, ms, work) {
  for (await pause(ms); !signal.aborted; await pause(ms)) if (!document.hidden) await work();
}
