// A machine's cores, memory and GPUs: how much is reserved and how much is in use, and by whom.
import { links } from "../address.js";
import { get, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, sum } from "../format.js";
import { use } from "../sources.js";
import { amounts, figure } from "./amounts.js";
import { badge } from "./basics.js";
import { jobColour, swatch, userColour } from "./colours.js";

const RESOURCES = [
  ["cores", "Cores", figure],
  ["memory", "Memory", bytes],
  ["gpus", "GPUs", figure],
];
// Each reading is a question to the agents, which sample about once a second.
const READING_EVERY = 2000;
// The kernel counts CPU time in hundredths of a second.
const SHORTEST_LIFE = 0.2;
const MOST_HOLDERS = 8;
const MOST_JOBS = 3;

/** What is in use on one page of the machines, by their names. */
export const useReadings = (query) =>
  use("usage", withQuery("usage", query), { every: READING_EVERY, load: read }).data?.machines;

/** The rows of these machines. `details(machine, reading)` adds to each. */
export function machineList(machines, readings, details) {
  const resources = RESOURCES.filter(([name]) => name !== "gpus" || machines.some(({ capacity }) => capacity.gpus));
  const rows = machines.map((machine) => row(machine, readings?.get(machine.machine), resources, details));
  return h("ul.machines", { style: { "--resources": resources.length } }, rows);
}

/** CPU time comes as counters, so the cores in use are the difference of two readings. */
async function read(address, before) {
  if (before && performance.now() - before.asked < READING_EVERY) return before;
  const asked = performance.now();
  const machines = new Map((await get(address)).value.map((machine) => [machine.machine, machine]));
  for (const [name, machine] of machines) {
    const earlier = before?.machines.get(name);
    const tasks = new Map(earlier?.tasks.map((task) => [task.key, task]));
    for (const task of machine.tasks) task.cpu = coresInUse(task, tasks.get(task.key));
    machine.cpu = coresInUse(machine, earlier);
  }
  return { asked, machines };
}

function coresInUse({ cpuSeconds, clock, seconds }, earlier) {
  if (cpuSeconds == null) return null;
  if (earlier?.cpuSeconds == null) return seconds >= SHORTEST_LIFE ? cpuSeconds / seconds : null;
  return clock > earlier.clock ? Math.max(cpuSeconds - earlier.cpuSeconds, 0) / (clock - earlier.clock) : earlier.cpu;
}

function row(machine, reading, resources, details) {
  const { hostname, address, status, capacity } = machine;
  const holders = byHolder(machine.holdings);
  const uses = byHolder((reading?.tasks ?? []).filter((task) => task.jobId).map(useOf));
  const inUse = reading ? wholeUse(reading) : {};
  const gauge = ([name, title, inWords]) => {
    if (!capacity[name]) return h("div.resource.absent");
    // Tasks may reserve less memory than the machine has.
    const whole = (name === "memory" && reading?.totalMemory) || capacity[name];
    const reserved = sum(holders.map((holder) => holder[name]));
    const meter = (label, parts, amount, of) =>
      meterOf({ title, label, inWords, amount, of, parts: parts.map((part) => [part, part[name]]) });
    return h(
      "div.resource",
      { class: name },
      h("h3", title),
      meter("reserved", holders, reserved, capacity[name]),
      meter("in use", uses, inUse[name], whole),
    );
  };
  return h(
    "li.machine",
    { key: machine.machine ?? machine.host, class: !status.takesWork && "closed" },
    h("div.identity", h("strong", hostname), badge(status), address !== hostname && h("span.muted", address)),
    resources.map(gauge),
    legend(holders),
    reading?.problem && h("p.muted.below", reading.problem),
    details?.(machine, reading),
  );
}

const useOf = ({ jobId, owner, cpu, memory, gpuBusy }) => ({ jobId, owner, cores: cpu, memory, gpus: gpuBusy });

function wholeUse({ cpu, memory, gpus }) {
  const isKnown = gpus.every((gpu) => gpu.busy != null);
  return { cores: cpu, memory, gpus: isKnown ? sum(gpus.map((gpu) => gpu.busy)) : null };
}

/** In a team a holder is a user, and otherwise a job. */
function byHolder(items) {
  const groups = Map.groupBy(items, ({ owner, jobId }) => owner ?? jobId ?? "a deleted job");
  const holder = ([name, group]) => ({
    name,
    isUser: Boolean(group[0].owner),
    colour: group[0].owner ? userColour(name) : jobColour(name),
    jobs: group.map(({ jobId }) => jobId).filter(Boolean),
    ...Object.fromEntries(["tasks", "cores", "memory", "gpus"].map((key) => [key, sum(group.map((it) => it[key] ?? 0))])),
  });
  return [...groups].map(holder).sort((a, b) => a.name.localeCompare(b.name));
}

/** What the parts leave of the amount is used by something else on the machine. */
function meterOf({ title, label, inWords, amount, of, parts }) {
  const isKnown = amount != null;
  const held = isKnown ? parts.filter(([, part]) => part > 0) : [];
  // Tasks are sampled at other moments than their machine, so they may add up to more.
  const scale = Math.min(1, amount / sum(held.map(([, part]) => part)) || 1);
  const rest = amount - sum(held.map(([, part]) => part));
  const piece = (name, part, background) =>
    h("i", { key: name, title: `${name}: ${inWords(part)}`, style: { width: `${(100 * scale * part) / of}%`, background } });
  const text = isKnown ? `${amount ? inWords(amount) : 0} of ${inWords(of)}` : "not known";
  return h(
    "div.meter",
    { role: "img", "aria-label": `${title} ${label}: ${text}` },
    h("span.muted", label),
    h(
      "div.level",
      held.map(([{ name, colour }, part]) => piece(name, part, colour)),
      rest > of / 200 && piece("other processes", rest, "var(--unowned)"),
    ),
    h("span", { class: !isKnown && "muted" }, text),
  );
}

function legend(holders) {
  const link = (job) => h("a", { href: links.job(job), title: job }, job);
  const entry = (holder) => {
    const { name, isUser, colour, jobs } = holder;
    const more = jobs.length - MOST_JOBS;
    return h(
      "div",
      { key: name },
      swatch(colour),
      isUser && [h("strong", name), h("span", `${amounts(holder)} in`)],
      jobs.length ? jobs.slice(0, MOST_JOBS).map(link) : "a deleted job",
      more > 0 && `and ${more} more`,
      !isUser && h("span", amounts(holder)),
    );
  };
  return h(
    "div.legend.below",
    holders.slice(0, MOST_HOLDERS).map(entry),
    holders.length > MOST_HOLDERS && h("span", `and ${holders.length - MOST_HOLDERS} more`),
  );
}
