// Exchanges the ticket in the link's fragment for a session, and goes on to the page that was wanted.
import { credentials, PROOF } from "./api.js";
import "./theme.js";

// `batchyard ui` opens a new tab, which learns from here where a link in another was meant to lead.
const WANTED = "batchyard-wanted";
const WANTED_FOR = 15 * 60 * 1000;

const element = (id) => document.getElementById(id);
const ownPlace = () => (location.hash.startsWith("#/") ? location.hash : "");

function enter(place) {
  location.replace(`./${place}`);
}

function takeWanted() {
  const { place, until } = JSON.parse(localStorage.getItem(WANTED)) ?? {};
  localStorage.removeItem(WANTED);
  return until > Date.now() ? place : "";
}

async function isLoggedIn() {
  if (!localStorage.getItem(PROOF)) return false;
  const reply = await fetch("api/session", { headers: credentials() }).catch(() => null);
  return Boolean(reply?.ok);
}

async function redeem(ticket) {
  history.replaceState(null, "", location.pathname);
  const reply = await fetch("session", { method: "POST", headers: { "Batchyard-Ticket": ticket } }).catch(() => null);
  if (reply?.ok) {
    localStorage.setItem(PROOF, (await reply.json()).proof);
    return enter(takeWanted());
  }
  const textContent = reply ? await reply.text() : "The server is not answering.";
  Object.assign(element("problem"), { hidden: false, textContent });
  // The link may have been another user's, so the earlier session is only offered.
  element("earlier").hidden = !(await isLoggedIn());
}

async function arrive() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket) return redeem(ticket);
  const place = ownPlace();
  if (await isLoggedIn()) return enter(place);
  if (place) localStorage.setItem(WANTED, JSON.stringify({ place, until: Date.now() + WANTED_FOR }));
  element("onward").hidden = !place;
}

addEventListener("hashchange", arrive);
addEventListener("storage", ({ key, newValue }) => key === PROOF && newValue && enter(ownPlace()));
arrive();
