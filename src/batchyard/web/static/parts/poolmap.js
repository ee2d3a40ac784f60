// A pool as its nodes, and each node as its slots, coloured by job.
import { links } from "../address.js";
import { h } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { badge, empty } from "./basics.js";
import { jobColour, swatch } from "./colours.js";
import { reason } from "./why.js";

// Beyond these, a node or its slots are drawn as one gauge.
const MOST_TILES = 48;
const MOST_CELLS = 32;
const MOST_IN_LEGEND = 12;

function slotsByJob(pool) {
  const totals = new Map();
  for (const [job, slots] of pool.nodes.flatMap((node) => node.jobs)) totals.set(job, (totals.get(job) ?? 0) + slots);
  return totals;
}

export const slotsInWords = ({ used, free, unavailable }) =>
  `${count(used)} in use, ${count(free)} free${unavailable ? `, ${count(unavailable)} unavailable` : ""}`;

export function poolSummary(pool) {
  return [
    h(
      "span.tag",
      { title: pool.fill === "pack" ? "Fills one node before the next" : "Takes the emptiest node" },
      pool.fill,
    ),
    pool.change && badge(pool.change),
    h("span.muted.push", `${plural(pool.nodes.length, "node")} · slots: ${slotsInWords(pool.slots)}`),
  ];
}

export function poolMap(pool, chosen) {
  const held = new Set(pool.reservation?.nodes.map((node) => node.nodeId));
  const isDense = pool.nodes.length > MOST_TILES;
  const tiles = pool.nodes.map((node) => tile(pool, node, { isDense, isHeld: held.has(node.id), chosen }));
  return [
    pool.errors.map((message) => h("p.note.bad", message)),
    tiles.length
      ? h("div.nodes", { class: isDense && "dense", "data-group": true }, tiles)
      : empty("This pool has no nodes", ["Give it some with ", h("code", "batchyard resize"), "."]),
    legend(pool),
    pool.startTaskFailure && startTaskFailure(pool),
  ];
}

function startTaskFailure({ id, startTaskFailure: { nodes, nodeId, message, stderrTail } }) {
  const href = `${links.pool(id, nodeId)}&stream=stderr`;
  const code = `The start task failed on ${plural(nodes, "node")}`;
  return reason({ code, message, stderrTail }, "bad", h("a", { href }, `Output on ${nodeId}`));
}

function tile(pool, node, { isDense, isHeld, chosen }) {
  const gang = isHeld && `${pool.reservation.jobId}/${pool.reservation.taskId}`;
  const holders = node.jobs.map(([job, slots]) => `${job}: ${plural(slots, "slot")}`);
  const label = [`${node.id}, ${node.status.words}`, ...holders, gang && `held for ${gang}`].filter(Boolean).join("\n");
  const isUp = node.status.takesWork;
  const props = {
    key: node.id,
    href: links.pool(pool.id, node.id),
    class: [isHeld && "held", !isUp && `down ${node.status.tone}`].filter(Boolean).join(" "),
    title: label,
    "aria-label": label,
    "aria-current": node.id === chosen && "true",
    "data-item": true,
  };
  if (isDense) return h("a.node", { ...props, style: gauge(node) });
  return h(
    "a.node",
    props,
    node.slots > MOST_CELLS ? h("div.slots", { style: gauge(node) }) : cells(node),
    h("span.label", node.id),
    !isUp && badge(node.status),
    gang && h("span.label.holder", `held for ${pool.reservation.jobId}`),
  );
}

/** Slots fill from the bottom, like a glass. */
function cells(node) {
  const taken = node.jobs.flatMap(([job, slots]) => Array(slots).fill(job));
  const cell = (_, index) =>
    index < taken.length
      ? h("i.taken", { style: { background: jobColour(taken[index]) } })
      : h("i", { class: index >= node.used + node.free && "unavailable" });
  return h(
    "div.slots",
    { style: { "--columns": Math.ceil(node.slots / 8) } },
    Array.from({ length: node.slots }, cell),
  );
}

function gauge(node) {
  let level = 0;
  const stops = node.jobs.map(([job, slots]) => `${jobColour(job)} 0 ${(100 * (level += slots)) / node.slots}%`);
  const free = `var(--vacant) 0 ${(100 * (node.used + node.free)) / node.slots}%`;
  return { background: `linear-gradient(to top, ${[...stops, free, "transparent 0"].join(", ")}), var(--hatched)` };
}

function legend(pool) {
  const jobs = [...slotsByJob(pool)];
  const entry = ([job, slots]) =>
    h(
      "a",
      { key: job, href: links.job(job) },
      swatch(jobColour(job)),
      h("span", job),
      h("span.muted", `· ${plural(slots, "slot")}`),
    );
  return h(
    "div.legend",
    jobs.slice(0, MOST_IN_LEGEND).map(entry),
    jobs.length > MOST_IN_LEGEND && h("span.muted", `and ${jobs.length - MOST_IN_LEGEND} more`),
    pool.slots.unavailable > 0 && h("span", h("i.swatch.hatched"), "unavailable"),
    pool.reservation && heldFor(pool.reservation),
  );
}

function heldFor({ jobId, taskId, startsBy }) {
  const name = h("span", `held for ${jobId}/${taskId}`);
  const start = startsBy && h("span.muted", `starts by ${moment(startsBy)}`);
  return h("a", { href: links.task(jobId, taskId) }, h("i.swatch.held"), name, start);
}
