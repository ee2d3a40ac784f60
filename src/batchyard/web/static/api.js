// Requests to the server.
const PROOF = "batchyard-proof";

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

export async function request(address, options = {}) {
  const reply = await fetch(`api/${address}`, { ...options, headers: { [PROOF]: localStorage.getItem(PROOF) } });
  if (reply.ok) return reply;
  // A refusal that is not the API's is that of a host name, which a login would have vouched for.
  const body = await reply.json().catch(() => null);
  if (reply.status === 403 && (body?.code ?? "AuthenticationFailed") === "AuthenticationFailed") {
    location.replace("login");
  }
  throw body ? new Refusal(reply.status, body) : new Error(`The server answered with status ${reply.status}.`);
}

export const get = async (address) => (await request(address)).json();

export const post = (address, body = {}) => request(address, { method: "POST", body: JSON.stringify(body) });

export async function logOut() {
  localStorage.removeItem(PROOF);
  await fetch("session", { method: "DELETE" }).finally(() => location.replace("login"));
}
