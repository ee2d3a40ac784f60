// One pool, and the node that is chosen in it.
import { links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { badge, card, empty, facts, heading, loaded, rowLink, table } from "../parts/basics.js";
import { jobColour, swatch } from "../parts/colours.js";
import { output } from "../parts/output.js";
import { poolMap, poolSummary, slotsInWords } from "../parts/poolmap.js";
import { reason } from "../parts/why.js";
import { use } from "../sources.js";

const every = 5000;

export function poolPage(options, id) {
  const source = use("pool", withQuery(path`pools/${id}`, { node: options.node }), { every, subject: id });
  return [
    heading({ crumbs: [["Pools", "#/pools"]], title: id, subtitle: subtitle(source.data) }),
    loaded(source, (pool) => [
      card("Nodes", poolSummary(pool), poolMap(pool, options.node)),
      options.node ? nodeCards(pool, options) : hint(pool),
    ]),
  ];
}

const subtitle = (pool) => [pool?.displayName, pool?.owner && `Owned by ${pool.owner}`].filter(Boolean).join(" · ");

const hint = (pool) => pool.nodes.length > 0 && empty("Choose a node to see what it runs");

function nodeCards(pool, options) {
  const id = options.node;
  const tile = pool.nodes.find((node) => node.id === id);
  if (!tile) return empty(`${id} is not in this pool any more`);
  const source = use("node", path`pools/${pool.id}/nodes/${id}`);
  const start = source.data?.startTaskInfo;
  const run = start && { poolId: pool.id, nodeId: id, directory: "startup", isRunning: !start.endTime };
  return [
    card(
      id,
      badge(tile.status),
      loaded(source, (node) => [
        facts({
          Slots: slotsInWords(tile),
          "Tasks run": count(node.totalTasksRun),
          Succeeded: count(node.totalTasksSucceeded),
          Address: node.ipAddress,
          Booted: moment(node.lastBootTime),
        }),
        // The map has the failure of a start task that its node waited for.
        tile.status.result !== "startTaskFailed" && start?.failureInfo && reason(start.failureInfo, "wary"),
        node.errors?.map((error) => reason(error, "bad")),
        // The map stays while another node's tasks load.
        pool.chosen === id ? taskTable(pool.tasks) : loaded({}),
      ]),
    ),
    run && output("Output of the start task", { ...run, try: start.startTime }, options),
  ];
}

function taskTable(tasks) {
  const row = ({ jobId, taskId, slots }, index) => [
    index,
    taskId ? rowLink(links.task(jobId, taskId), taskId) : "a deleted task",
    h("a", { href: links.job(jobId) }, swatch(jobColour(jobId)), " ", jobId),
    slots,
  ];
  return tasks.length ? table({ Task: "", Job: "wide", Slots: "number" }, tasks.map(row)) : empty("No task is on this node");
}
