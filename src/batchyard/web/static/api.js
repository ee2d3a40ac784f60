// Requests to the server.
export const PROOF = "batchyard-proof";
// In milliseconds. A page says much sooner that the server is away.
const PATIENCE = 30000;

export class Unanswered extends Error {
  constructor(more = "") {
    super(`The server is not answering. ${more}`.trim());
  }
}

export class Refusal extends Error {
  constructor(status, { code, message }) {
    super(message.value.split("\nRequestId")[0]);
    Object.assign(this, { status, code });
  }
}

/** A tag for templates, which keeps each value one segment. */
export const path = (texts, ...values) => String.raw({ raw: texts }, ...values.map(encodeURIComponent));

export function withQuery(address, options) {
  const given = Object.entries(options).filter(([, value]) => value != null && value !== "");
  return given.length ? `${address}?${new URLSearchParams(given)}` : address;
}

/** Resolves once the reply begins. The message of whatever it throws is fit to show. */
export async function request(address, { signal, ...options } = {}) {
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), PATIENCE);
  const reply = await fetch(`api/${address}`, {
    ...options,
    headers: credentials(),
    signal: AbortSignal.any([late.signal, signal].filter(Boolean)),
  })
    .catch(unanswered(options.method && "If the request reached it, it may still be carried out."))
    .finally(() => clearTimeout(timer));
  if (reply.ok) return reply;
  // A refusal that is not the API's is that of a host name, which a login would have vouched for.
  const body = await reply.json().catch(() => null);
  if (reply.status === 403 && (body?.code ?? "AuthenticationFailed") === "AuthenticationFailed") toLogin();
  throw body?.message ? new Refusal(reply.status, body) : new Error(`The server answered with status ${reply.status}.`);
}

export async function get(address) {
  const reply = await request(address, { signal: AbortSignal.timeout(PATIENCE) });
  return reply.json().catch(unanswered());
}

export const post = (address, body = {}) => request(address, { method: "POST", body: JSON.stringify(body) });

/** The browser streams it to disk, whatever its size. */
export async function download(address, filename) {
  try {
    // A browser gives no reason for a download that is refused, so ask first.
    await (await request(address)).body?.cancel();
    const { pathname, search } = new URL(`api/${address}`, location);
    const { link } = await get(withQuery("download", { address: pathname + search }));
    Object.assign(document.createElement("a"), { href: link, download: filename }).click();
  } catch (error) {
    dispatchEvent(new CustomEvent("problem", { detail: [`${filename} was not downloaded`, error.message] }));
  }
}

export const credentials = () => ({ [PROOF]: localStorage.getItem(PROOF) });

/** The login leads back to this page. */
export const toLogin = () => location.replace(`login${location.hash}`);

/** Resolves to whether the server has ended the session. This browser forgets it in any case. */
export function logOut() {
  localStorage.removeItem(PROOF);
  return fetch("session", { method: "DELETE", keepalive: true, signal: AbortSignal.timeout(PATIENCE) }).then(
    (reply) => reply.ok,
    () => false,
  );
}

const unanswered = (more) => () => Promise.reject(new Unanswered(more));
