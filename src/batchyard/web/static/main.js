// Picks the page for the address, and draws it inside the frame whenever anything changes.
import { here } from "./address.js";
import { logOut, PROOF, toLogin } from "./api.js";
import { showHelp } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { moment } from "./format.js";
import { keepOneTabStop, onKey } from "./keyboard.js";
import { Live } from "./live.js";
import { homePage } from "./pages/home.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { machinesPage } from "./pages/machines.js";
import { poolPage } from "./pages/pool.js";
import { poolsPage } from "./pages/pools.js";
import { taskPage } from "./pages/task.js";
import { jobNodePage } from "./pages/jobnode.js";
import { empty } from "./parts/basics.js";
import { afterDrawing, beforeDrawing } from "./scroll.js";
import { collect, forgetAll, isSettled, lagging, refreshAll, setAway, whenChanged } from "./sources.js";
import { switchTheme } from "./theme.js";

// Every second segment of an address is an id.
const PAGES = new Map([
  ["", homePage],
  ["jobs", jobsPage],
  ["jobs/*", jobPage],
  ["jobs/*/tasks/*", taskPage],
  ["jobs/*/nodes/*", jobNodePage],
  ["pools", poolsPage],
  ["pools/*", poolPage],
  ["machines", machinesPage],
]);
const SECTIONS = [
  ["", "Overview"],
  ["jobs", "Jobs"],
  ["pools", "Pools"],
  ["machines", "Machines"],
];
const PRESENCE = {
  connecting: ["Connecting"],
  live: ["Live", "good"],
  delayed: ["Delayed", "wary"],
  away: ["Away", "bad"],
};

const root = document.body.appendChild(document.createElement("div"));
const live = new Live(refreshAll, () => {
  setAway(live.state === "away");
  draw();
});
let shown;
// The title and text of something that went wrong outside any page, until it is dismissed.
let problem;
let hasLeft = false;

const nowhere = () => empty("There is no such page", h("a", { href: "#/" }, "Go to the overview"));

function draw() {
  if (hasLeft) return;
  const { place, segments, options } = here();
  const page = PAGES.get(segments.map((name, index) => (index % 2 ? "*" : name)).join("/")) ?? nowhere;
  const ids = segments.filter((_, index) => index % 2);
  const hasMoved = place !== shown;
  beforeDrawing(hasMoved);
  if (hasMoved) {
    forgetAll();
    problem = null;
  }
  const content = collect(() => contained(() => page(options, ...ids)));
  const presence = live.state === "live" && lagging() ? "delayed" : live.state;
  patch(root, [
    banner(segments[0] ?? "", presence),
    h("div.notices", staleness(presence), problem && problemNotice(...problem)),
    h("main", { key: place, tabindex: -1, class: presence === "away" && "stale" }, content),
  ]);
  keepOneTabStop();
  document.title = [ids.at(-1), "Batchyard"].filter(Boolean).join(" · ");
  if (hasMoved && shown !== undefined) root.querySelector("main").focus({ preventScroll: true });
  shown = place;
  afterDrawing(isSettled());
  live.follow(segments[0] === "jobs" ? ids[0] : undefined);
}

/** Otherwise a fault in a page would leave the last one on show, under the new address. */
function contained(view) {
  try {
    return view();
  } catch (error) {
    reportError(error);
    return empty("This page cannot be shown", "Reload it if the server has been upgraded.", error.message);
  }
}

function banner(section, presence) {
  const link = ([name, label]) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label);
  const [word, tone] = PRESENCE[presence];
  return h(
    "header.banner",
    h("span.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), h("span", "Batchyard")),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h("span.state.presence", { class: tone }, word),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
    h("button.quiet.for-keyboards", { onclick: showHelp, "aria-keyshortcuts": "?" }, "Keys"),
    live.user && h("span.tag.user", { title: `Logged in as ${live.user}` }, live.user),
    h("button.quiet", { onclick: leave }, "Log out"),
  );
}

function staleness(presence) {
  const asOf = (subject, time) => time && `${subject} is as of ${moment(time)}. `;
  if (presence === "away") {
    const text = ["The server is not answering. ", asOf("This page", live.heardAt), "Trying again…"];
    return h("p.bad", { role: "alert" }, text);
  }
  if (presence !== "delayed") return null;
  const source = lagging();
  const cause = source.error?.message ?? "The server is slow to answer.";
  return h("p.wary", { role: "status" }, cause, " ", asOf("A part of this page", source.asOf), "Trying again…");
}

const problemNotice = (title, text) =>
  h("p.bad", { role: "alert" }, `${title}. ${text}`, h("button", { onclick: () => report(null) }, "Dismiss"));

function report(news) {
  problem = news;
  draw();
}

/** Nothing of the user's stays on show, however long the server takes. */
function clear(...message) {
  hasLeft = true;
  live.stop();
  forgetAll();
  document.querySelector("dialog[open]")?.close();
  document.title = "Batchyard";
  patch(root, [h("main", empty(...message))]);
}

async function leave() {
  clear("Logging out…");
  history.replaceState(null, "", location.pathname);
  if (await logOut()) return toLogin();
  clear(
    "This browser is logged out, but the server could not be told",
    "A copy of the session would work until it expires or your key changes.",
    h("button", { onclick: leave }, "Try again"),
  );
}

/** Another tab has logged out, or logged in, perhaps as someone else. */
function onStorage({ key, newValue }) {
  if (key !== PROOF && key !== null) return;
  clear(newValue ? "Logging in…" : "You have logged out");
  if (newValue) location.reload();
  else toLogin();
}

whenChanged(draw);
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
addEventListener("focusin", keepOneTabStop);
addEventListener("problem", ({ detail }) => report(detail));
addEventListener("storage", onStorage);
// A page that the browser kept whole has missed all that happened meanwhile, a logout too.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
if (localStorage.getItem(PROOF)) draw();
else toLogin();
