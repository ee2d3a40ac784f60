// A job's preparation or release on one node.
import { adjust, links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { elapsed, moment } from "../format.js";
import { badge, choices, empty, facts, heading, loaded } from "../parts/basics.js";
import { output } from "../parts/output.js";
import { reason } from "../parts/why.js";
import { use } from "../sources.js";

const PHASES = [
  ["preparation", "preparation"],
  ["release", "release"],
];

export function jobNodePage(options, job, node) {
  const phase = options.phase === "release" ? "release" : "preparation";
  const $filter = `nodeId eq '${node.replaceAll("'", "''")}'`;
  const address = withQuery(path`jobs/${job}/jobpreparationandreleasetaskstatus`, { $filter, $select: "*,status" });
  const source = use("jobNode", address, { every: 2000 });
  const jobNode = source.data?.value[0];
  const run = phase === "release" ? jobNode?.jobReleaseTaskExecutionInfo : jobNode?.jobPreparationTaskExecutionInfo;
  return [
    heading({
      crumbs: [
        ["Jobs", "#/jobs"],
        [job, links.job(job)],
      ],
      title: `${phase} on ${node}`,
      state: jobNode && badge(jobNode.status[phase]),
      actions: choices("Phase", PHASES, phase, (phase) => adjust({ phase })),
    }),
    loaded(source, () =>
      run ? details(jobNode, run, { job, step: phase }, options) : empty(`The job's ${phase} has not run on this node`),
    ),
  ];
}

function details({ poolId, nodeId, status }, run, log, options) {
  const files = { poolId, nodeId, directory: run.taskRootDirectory, try: [run.startTime, run.retryCount].join() };
  return [
    h(
      "section.card",
      { "aria-label": "Summary" },
      facts({
        Node: h("a", { href: links.pool(poolId, nodeId) }, nodeId),
        Started: moment(run.startTime),
        Time: elapsed(run.startTime, run.endTime),
        "Exit code": run.exitCode,
        Retries: run.retryCount || null,
      }),
      run.failureInfo && reason(run.failureInfo, status[log.step].tone),
    ),
    output("Output", { ...files, log, isRunning: run.state === "running" }, options),
  ];
}
