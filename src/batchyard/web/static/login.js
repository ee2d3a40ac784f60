// Exchanges the ticket in the link's fragment for a session.
import "./theme.js";

async function logIn() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (!ticket) return;
  history.replaceState(null, "", location.pathname);
  try {
    const reply = await fetch("session", { method: "POST", headers: { "Batchyard-Ticket": ticket } });
    if (!reply.ok) throw new Error(await reply.text());
    localStorage.setItem("batchyard-proof", (await reply.json()).proof);
    location.replace("./");
  } catch (error) {
    Object.assign(document.getElementById("problem"), { hidden: false, textContent: error.message });
  }
}

addEventListener("hashchange", logIn);
logIn();
