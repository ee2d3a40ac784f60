// Picks the page for the address, and draws it inside the frame whenever anything changes.
import { here } from "./address.js";
import { logOut } from "./api.js";
import { showHelp } from "./dialogs.js";
import { h, patch } from "./dom.js";
import { keepOneTabStop, onKey } from "./keyboard.js";
import { Live } from "./live.js";
import { jobPage } from "./pages/job.js";
import { jobsPage, overviewPage, poolsPage } from "./pages/lists.js";
import { machinesPage } from "./pages/machines.js";
import { poolPage } from "./pages/pool.js";
import { taskPage } from "./pages/task.js";
import { jobNodePage } from "./pages/jobnode.js";
import { empty } from "./parts/basics.js";
import { collect, forgetAll, refreshAll, whenChanged } from "./sources.js";
import { switchTheme } from "./theme.js";

// Every second segment of an address is an id.
const PAGES = new Map([
  ["", overviewPage],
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

const root = document.body.appendChild(document.createElement("div"));
const live = new Live(refreshAll, draw);
let shown;

const nowhere = () => empty("There is no such page", h("a", { href: "#/" }, "Go to the overview"));

function draw() {
  const { place, segments, options } = here();
  const page = PAGES.get(segments.map((name, index) => (index % 2 ? "*" : name)).join("/")) ?? nowhere;
  const ids = segments.filter((_, index) => index % 2);
  const hasMoved = place !== shown;
  if (hasMoved) forgetAll();
  patch(root, [
    banner(segments[0] ?? ""),
    live.away &&
      h("p.away", { role: "alert" }, "The server is not answering. This is what it last said. Trying again…"),
    h(
      "main",
      { key: place, tabindex: -1 },
      collect(() => page(options, ...ids)),
    ),
  ]);
  keepOneTabStop();
  document.title = [ids.at(-1), "Batchyard"].filter(Boolean).join(" · ");
  live.follow(segments[0] === "jobs" ? ids[0] : undefined);
  if (hasMoved && shown !== undefined) {
    root.querySelector("main").focus();
    scrollTo(0, 0);
  }
  shown = place;
}

function banner(section) {
  const link = ([name, label]) => h("a", { href: `#/${name}`, "aria-current": name === section && "page" }, label);
  return h(
    "header.banner",
    h("span.brand", h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "Batchyard"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h("span.state.presence", { class: live.away ? "bad" : "good" }, live.away ? "Away" : "Live"),
    h("button.quiet", { onclick: switchTheme }, "Theme"),
    h("button.quiet", { onclick: showHelp, "aria-keyshortcuts": "?" }, "Keys"),
    h("button.quiet", { onclick: logOut }, "Log out"),
  );
}

whenChanged(draw);
addEventListener("hashchange", draw);
addEventListener("keydown", onKey);
addEventListener("focusin", keepOneTabStop);
draw();
