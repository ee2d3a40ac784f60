// One task: its facts, its `why`, and its output. A gang also has members, barriers and a verdict.
import { links } from "../address.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { elapsed, moment } from "../format.js";
import { cancelTask, retryTask } from "../parts/actions.js";
import { badge, card, command, facts, heading, loaded, outcome } from "../parts/basics.js";
import { gangView } from "../parts/gang.js";
import { output } from "../parts/output.js";
import { reason } from "../parts/why.js";
import { use } from "../sources.js";

export function taskPage(options, job, id) {
  const crumbs = [
    ["Jobs", "#/jobs"],
    [job, links.job(job)],
  ];
  const source = use("task", path`jobs/${job}/tasks/${id}`);
  const task = source.data;
  if (!task) return [heading({ crumbs, title: id }), loaded(source)];
  const state = outcome(task.state, task.executionInfo.result);
  const actions = [
    state === "failed" && retryTask(job, task.id),
    task.state !== "completed" && cancelTask(job, task.id),
  ];
  const hasMembers = task.gang || task.multiInstanceSettings;
  return [
    heading({ crumbs, title: task.id, subtitle: task.displayName, state: badge(state), actions }),
    summary(task),
    explanation(job, task, state, hasMembers),
    hasMembers ? gangCards(job, task, options) : output("Output", runOf(job, task), options),
  ];
}

function summary({ state, executionInfo: run, nodeInfo: node, commandLine, requiredSlots, gang }) {
  const hasRun = state === "running" || state === "completed";
  return h(
    "section.card",
    { "aria-label": "Summary" },
    facts({
      Node: !gang && node && h("a", { href: links.pool(node.poolId, node.nodeId) }, node.nodeId),
      Roles: gang?.roles.map(({ name, numTasks }) => `${name} × ${numTasks}`).join(", "),
      Framework: gang?.framework !== "none" && gang?.framework,
      Slots: !gang && requiredSlots,
      Started: hasRun && moment(run.startTime),
      Time: hasRun && elapsed(run.startTime, run.endTime),
      "Exit code": run.exitCode,
      Retries: run.retryCount || null,
      Requeues: run.requeueCount || null,
    }),
    commandLine && command(commandLine),
  );
}

function explanation(job, task, state, hasMembers) {
  if (state === "succeeded" || state === "running") return null;
  const why = use("why", path`jobs/${job}/tasks/${task.id}/why`, { every: state !== "failed" && 3000 }).data;
  if (!why) return null;
  if (state !== "failed") return card("Why it waits", null, reason(why, why.stuck && "wary"));
  return card(hasMembers ? "Verdict" : "Why it failed", null, reason(why, "bad"));
}

const tryOf = ({ executionInfo: run }) => [run.startTime, run.retryCount, run.requeueCount].join();

function runOf(job, task) {
  const { nodeInfo: node, state } = task;
  if (!node || state === "active" || state === "preparing") return null;
  const log = { job, task: task.id };
  return { ...node, directory: node.taskRootDirectory, isRunning: state === "running", try: tryOf(task), log };
}

function gangCards(job, task, options) {
  const { cards, member } = gangView(job, task, undefined, options);
  const isRunning = task.state === "running";
  const log = { job, task: task.id, rank: member?.rank };
  const run = member?.startTime && { ...member, poolId: task.nodeInfo?.poolId, isRunning, try: member.startTime, log };
  return [cards, output(member ? `Output of ${member.name}` : "Output", run, options)];
}
