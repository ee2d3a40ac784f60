// One task: its facts, its `why`, and a chosen try's output, charts and files. A gang has those of a chosen member.
import { links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, elapsed, moment } from "../format.js";
import { actions } from "../parts/actions.js";
import { badge, card, command, empty, facts, heading, loaded } from "../parts/basics.js";
import { directory, outputs } from "../parts/files.js";
import { gangView } from "../parts/gang.js";
import { output } from "../parts/output.js";
import { tries } from "../parts/tries.js";
import { usage } from "../parts/usage.js";
import { reason } from "../parts/why.js";
import { use } from "../sources.js";

// In milliseconds. An agent keeps no history of a try that ends within three seconds.
const TOO_BRIEF_FOR_CHARTS = 2000;

export function taskPage(options, job, id) {
  const crumbs = [
    ["Jobs", "#/jobs"],
    [job, links.job(job)],
  ];
  const address = path`jobs/${job}/tasks/${id}`;
  // Neither getting stuck nor a silent agent is an event.
  const source = use("task", withQuery(address, { $select: "*,status" }), { every: 5000 });
  const task = source.data;
  // Nor is a retry in the same slots.
  const history = use("tries", `${address}/tries`, { every: task?.state === "running" && 1000 });
  if (!task) return [heading({ crumbs, title: id }), loaded(source)];
  const buttons = task.status.result !== "succeeded" && actions(job, task.id);
  return [
    heading({ crumbs, title: task.id, subtitle: task.displayName, state: badge(task.status), actions: buttons }),
    summary(task, history.data?.value.at(-1)),
    explanation(job, task),
    loaded(history, ({ value }) => tryCards(job, task, value, options)),
  ];
}

const hasMembers = (task) => Boolean(task.gang || task.multiInstanceSettings);

const hasRun = ({ state }) => state === "running" || state === "completed";

const isBrief = ({ startTime, endTime }) => new Date(endTime ?? NaN) - new Date(startTime) < TOO_BRIEF_FOR_CHARTS;

function summary(task, latest) {
  const { executionInfo: run, nodeInfo: node, commandLine, requiredSlots, memory, gpus, gang } = task;
  return h(
    "section.card",
    { "aria-label": "Summary" },
    facts({
      Node: !gang && node && h("a", { href: links.pool(node.poolId, node.nodeId) }, node.nodeId),
      Roles: gang?.roles.map(({ name, numTasks }) => `${name} × ${numTasks}`).join(", "),
      Framework: gang?.framework !== "none" && gang?.framework,
      Slots: !gang && requiredSlots,
      GPUs: !gang && (gpus || null),
      "Memory asked": !gang && memory,
      Started: hasRun(task) && moment(run.startTime),
      Time: hasRun(task) && elapsed(run.startTime, run.endTime),
      "Peak memory": hasRun(task) && latest?.usage && bytes(latest.usage.peakMemoryBytes),
      "Exit code": run.exitCode,
      Retries: run.retryCount || null,
      Requeues: run.requeueCount || null,
    }),
    commandLine && command(commandLine),
  );
}

function explanation(job, task) {
  const { result, tone } = task.status;
  if (result === "succeeded" || result === "running") return null;
  const hasEnded = task.state === "completed";
  const why = use(`why ${result}`, path`jobs/${job}/tasks/${task.id}/why`, { every: !hasEnded && 3000 }).data;
  const titles = {
    failed: hasMembers(task) ? "Verdict" : "Why it failed",
    notRun: "Why it did not run",
    unreachable: "Why it is out of reach",
  };
  return why && card(titles[result] ?? (hasEnded ? "Why it ended" : "Why it waits"), null, reason(why, tone));
}

/** A task that ended before tries were recorded still has its output and files on its node. */
const unrecorded = ({ state, nodeInfo, executionInfo: { endTime } }) =>
  state === "completed" && nodeInfo ? [{ ...nodeInfo, endTime }] : [];

function tryCards(job, task, recorded, options) {
  const all = recorded.length ? recorded : unrecorded(task);
  const shown = options.try ? all.find(({ number }) => String(number) === options.try) : all.at(-1);
  const chooser = tries(task, all, shown, options);
  if (options.try && !shown) {
    const latest = h("a", { href: links.task(job, task.id) }, "Show the latest");
    return [chooser, card("Output", null, empty(`There is no record of try ${options.try}`, latest))];
  }
  const { cards, member } = hasMembers(task) ? gangView(job, task, shown, options) : {};
  if (!shown || (hasMembers(task) && !member)) return [chooser, cards, output("Output", null, options)];

  const isLatest = shown === all.at(-1);
  const run = { job, task: task.id, rank: member?.rank, number: shown.number, isRunning: !shown.endTime };
  const whose = (noun) => (member ? `${noun} of ${member.name}` : noun);
  const title = (noun) => whose(noun) + (isLatest ? "" : ` ${member ? "in" : "of"} try ${shown.number}`);
  const { isRunning, ...log } = run;
  const place = {
    poolId: shown.poolId,
    nodeId: member?.nodeId ?? shown.nodeId,
    directory: isLatest ? (member?.directory ?? task.nodeInfo?.taskRootDirectory) : undefined,
  };
  return [
    chooser,
    cards,
    output(title("Output"), { ...place, isRunning, try: shown.number, log }, options),
    !isBrief(shown) && usage(title("Usage"), run),
    // Tries share their files, which are as the last one left them.
    isLatest &&
      h(
        "div.pair.task-files",
        outputs(job, task.id, options),
        hasRun(task) && directory(whose("Files"), run, options),
      ),
  ];
}
