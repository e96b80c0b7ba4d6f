// Talks to the node. The session lives in this tab alone.

export class SignedOut extends Error {}

/** @type {(path: string, secret: string, init: RequestInit) => Promise<Response>} */
async function send(path, secret, init) {
  const response = await fetch(`api/${path}`, { ...init, headers: { Authorization: `Bearer ${secret}` } });
  if (response.ok) return response;
  const reason = (await response.text()).trim();
  throw response.status === 401 ? new SignedOut(reason) : new Error(reason);
}

/**
 * Trades the code in a sign-in link, if the address has one, for a session.
 * @returns {Promise<void>}
 */
export async function signIn() {
  const code = location.hash.match(/^#code=(\w+)$/)?.[1];
  if (!code) return;
  history.replaceState(null, "", location.pathname);
  sessionStorage.setItem("session", await (await send("session", code, { method: "POST" })).text());
}

/**
 * @template T
 * @param {string} path
 * @param {RequestInit} init
 * @returns {Promise<T>}
 */
export async function api(path, init = { signal: AbortSignal.timeout(15_000) }) {
  return (await send(path, session(), init)).json();
}

/**
 * Yields each line of JSON in a reply, as it arrives.
 * @template T
 * @param {string} path
 * @param {RequestInit} init
 * @returns {AsyncGenerator<T>}
 */
export async function* stream(path, init) {
  const reader = (await send(path, session(), init)).body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader?.read(); chunk?.value !== undefined; chunk = await reader?.read()) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/** @type {() => string} */
function session() {
  const secret = sessionStorage.getItem("session");
  if (!secret) throw new SignedOut("");
  return secret;
}

/** @type {(error: unknown) => Outcome} */
export const failure = (error) => ({ failed: true, text: error instanceof Error ? error.message : String(error), json: "" });
