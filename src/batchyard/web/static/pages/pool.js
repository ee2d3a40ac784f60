// One pool, and the node that is chosen in it.
import { links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, moment } from "../format.js";
import { badge, card, empty, facts, heading, loaded, rowLink, table } from "../parts/basics.js";
import { assignColours, poolMap, poolSummary, swatch } from "../parts/poolmap.js";
import { reason } from "../parts/why.js";
import { use } from "../sources.js";

export function poolPage({ node }, id) {
  const source = use("pool", withQuery(path`pools/${id}`, { node }), { every: 5000 });
  return [
    heading({ crumbs: [["Pools", "#/pools"]], title: id, subtitle: subtitle(source.data) }),
    loaded(source, (pool) => {
      assignColours([pool]);
      return [card("Nodes", poolSummary(pool), poolMap(pool, node)), node ? nodeCard(pool, node) : hint(pool)];
    }),
  ];
}

const subtitle = (pool) => [pool?.displayName, pool?.owner && `Owned by ${pool.owner}`].filter(Boolean).join(" · ");

const hint = (pool) => pool.nodes.length > 0 && empty("Choose a node to see what it runs");

function nodeCard(pool, id) {
  const size = pool.nodes.find((node) => node.id === id)?.slots;
  if (!size) return empty(`${id} is not in this pool any more`);
  const source = use("node", path`pools/${pool.id}/nodes/${id}`);
  const row = ({ jobId, taskId, slots }, index) => [
    index,
    taskId ? rowLink(links.task(jobId, taskId), taskId) : "a deleted task",
    h("a", { href: links.job(jobId) }, swatch(jobId), " ", jobId),
    slots,
  ];
  return card(
    id,
    source.data && badge(source.data.state),
    loaded(source, (node) => [
      facts({
        Slots: `${node.runningTaskSlotsCount} of ${size} in use`,
        "Tasks run": count(node.totalTasksRun),
        Succeeded: count(node.totalTasksSucceeded),
        Address: node.ipAddress,
        Booted: moment(node.lastBootTime),
        Scheduling: node.schedulingState,
      }),
      [node.startTaskInfo?.failureInfo, ...(node.errors ?? [])].map((failure) => failure && reason(failure, "bad")),
      pool.tasks.length
        ? table({ Task: "", Job: "wide", Slots: "number" }, pool.tasks.map(row))
        : empty("No task is on this node"),
    ]),
  );
}
