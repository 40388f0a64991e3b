// Talks to the server.
const TROUBLES = {
  401: "Your login is no longer accepted. Reload to log in again",
  403: "The screen refuses this request. Reload to log in again",
  429: "There were too many wrong passwords. Wait a little",
  500: "The server has failed, and its log says why",
};

export const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(3)), (each) => each.toString(36)).join("");

// Resolves with the reply, whose `error` is final. Rejects, in words, if it is worth asking again.
export async function ask(action, body, options = {}) {
  const reply = await fetch(new URL(`api/${action}`, location.origin + location.pathname), {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Redraft-Screen": "1" },
    body: JSON.stringify(body),
    redirect: "manual",
    signal: AbortSignal.timeout(120_000),
    ...options,
  }).catch(() => null);
  // A proxy sends a login that has run out to another page.
  const trouble = TROUBLES[reply?.type === "opaqueredirect" ? 401 : reply?.status];
  if (trouble) throw new Error(trouble);
  const said = await reply?.json().catch(() => null);
  if (reply?.status === 413) return { error: "it is too large to send" };
  if (said && [200, 409].includes(reply.status)) return said;
  throw new Error(typeof said?.error === "string" ? said.error.replace(/^./, (first) => first.toUpperCase()) : "The server does not answer");
}
