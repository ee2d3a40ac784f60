// A pool as its nodes, and each node as its slots, coloured by job.
import { links } from "../address.js";
import { h } from "../dom.js";
import { count, moment, plural, sum } from "../format.js";
import { badge, empty, toneOf } from "./basics.js";

const COLOURS = 8;
// Beyond these, a node or its slots are drawn as one gauge.
const MOST_TILES = 48;
const MOST_CELLS = 32;
const MOST_IN_LEGEND = 12;
const colours = new Map();

/** A job keeps its colour for as long as it is on show, and a new one gets the colour that is least in use. */
export function assignColours(pools) {
  const jobs = new Set(pools.flatMap((pool) => [...slotsByJob(pool).keys()]));
  const uses = Array(COLOURS).fill(0);
  const unsettled = [...jobs].filter((job) => !colours.has(job));
  for (const [job, colour] of colours) uses[colour] += jobs.has(job) ? 1 : 1 / (colours.size + 1);
  for (const job of unsettled) {
    colours.set(job, uses.indexOf(Math.min(...uses)));
    uses[colours.get(job)] += 1;
  }
}

const colourOf = (job) => `var(--job-${colours.get(job) ?? 0})`;

export const swatch = (job) => h("i.swatch", { style: { background: colourOf(job) } });

function slotsByJob(pool) {
  const totals = new Map();
  for (const [job, slots] of pool.nodes.flatMap((node) => node.jobs)) totals.set(job, (totals.get(job) ?? 0) + slots);
  return totals;
}

export function poolSummary(pool) {
  const used = sum([...slotsByJob(pool).values()]);
  const slots = plural(sum(pool.nodes.map((node) => node.slots)), "slot");
  return [
    h(
      "span.tag",
      { title: pool.fill === "pack" ? "Fills one node before the next" : "Takes the emptiest node" },
      pool.fill,
    ),
    pool.state !== "steady" && badge(pool.state),
    h("span.muted.push", `${plural(pool.nodes.length, "node")} · ${count(used)} of ${slots} in use`),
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
  ];
}

function tile(pool, node, { isDense, isHeld, chosen }) {
  const gang = isHeld && `${pool.reservation.jobId}/${pool.reservation.taskId}`;
  const holders = node.jobs.map(([job, slots]) => `${job}: ${plural(slots, "slot")}`);
  const label = [`${node.id}, ${node.state}`, ...holders, gang && `held for ${gang}`].filter(Boolean).join("\n");
  const isUp = node.state === "idle" || node.state === "running";
  const props = {
    key: node.id,
    href: links.pool(pool.id, node.id),
    class: [isHeld && "held", !isUp && `down ${toneOf(node.state) ?? ""}`].filter(Boolean).join(" "),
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
    !isUp && badge(node.state),
    gang && h("span.label.holder", `held for ${pool.reservation.taskId}`),
  );
}

/** Slots fill from the bottom, like a glass. */
function cells(node) {
  const taken = node.jobs.flatMap(([job, slots]) => Array(slots).fill(job));
  const cell = (_, index) =>
    h("i", index < taken.length ? { class: "taken", style: { background: colourOf(taken[index]) } } : {});
  return h(
    "div.slots",
    { style: { "--columns": Math.ceil(node.slots / 8) } },
    Array.from({ length: node.slots }, cell),
  );
}

function gauge(node) {
  let level = 0;
  const stops = node.jobs.map(([job, slots]) => `${colourOf(job)} 0 ${(100 * (level += slots)) / node.slots}%`);
  return { background: `linear-gradient(to top, ${[...stops, "var(--vacant) 0 100%"].join(", ")})` };
}

function legend(pool) {
  const jobs = [...slotsByJob(pool)];
  const entry = ([job, slots]) =>
    h("a", { key: job, href: links.job(job) }, swatch(job), job, h("span.muted", count(slots)));
  return h(
    "div.legend",
    jobs.slice(0, MOST_IN_LEGEND).map(entry),
    jobs.length > MOST_IN_LEGEND && h("span.muted", `and ${jobs.length - MOST_IN_LEGEND} more`),
    pool.reservation && heldFor(pool.reservation),
  );
}

function heldFor({ jobId, taskId, startsBy }) {
  const start = startsBy && h("span.muted", `starts by ${moment(startsBy)}`);
  return h("a", { href: links.task(jobId, taskId) }, h("i.swatch.held"), `held for the gang ${jobId}/${taskId}`, start);
}
