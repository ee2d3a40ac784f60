// One job: its progress, why it waits or failed, its timeline and its tasks.
import { links } from "../address.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment } from "../format.js";
import { cancelJob, retryJob } from "../parts/actions.js";
import { badge, card, facts, heading, loaded, progress } from "../parts/basics.js";
import { tasks } from "../parts/tasks.js";
import { timeline } from "../parts/timeline.js";
import { reason, reasons } from "../parts/why.js";
import { use } from "../sources.js";

const MOST_REASONS = 2;
const crumbs = [["Jobs", "#/jobs"]];

export function jobPage(options, id) {
  const source = use("job", path`jobs/${id}`);
  const job = source.data;
  if (!job) return [heading({ crumbs, title: id }), loaded(source)];
  const isOpen = job.state !== "completed";
  const counts = use("counts", path`jobs/${id}/taskcounts?api-version=2025-06-01`).data?.taskCounts;
  // Other jobs and the pool's nodes change the reasons, and this page does not hear of them.
  const why = use("why", path`jobs/${id}/why`, { every: isOpen && 3000 }).data;
  const actions = [
    counts?.failed > 0 && retryJob(job.id, counts.failed),
    ["active", "disabling", "disabled"].includes(job.state) && cancelJob(job.id),
  ];
  const state = [badge(job.state), isOpen && why?.stuck && badge("stuck")];
  return [
    heading({ crumbs, title: job.id, subtitle: job.displayName, state, actions }),
    counts && [
      summary(job, counts),
      timeline(job, options, isOpen && (counts.running > 0 || job.state === "terminating")),
      why && explanations(job, why, counts),
      tasks(job.id, options, counts),
    ],
  ];
}

function summary({ executionInfo: run, priority }, counts) {
  const figure = (amount, tone) => h("span.figure", { class: amount > 0 && tone }, count(amount));
  return h(
    "section.card",
    { "aria-label": "Summary" },
    facts({
      Succeeded: figure(counts.succeeded, "good"),
      Failed: figure(counts.failed, "bad"),
      Running: figure(counts.running, "busy"),
      Waiting: figure(counts.active),
      Pool: h("a", { href: links.pool(run.poolId) }, run.poolId),
      Priority: priority || null,
      Created: moment(run.startTime),
      [run.endTime ? "Took" : "Age"]: elapsed(run.startTime, run.endTime),
      "Ended by": run.terminateReason,
    }),
    progress(counts),
  );
}

function explanations(job, { waiting, failed }, counts) {
  const problem = job.executionInfo.schedulingError;
  const waits = reasons(job.id, waiting, counts.active, ({ stuck }) => stuck && "wary");
  const failures = reasons(job.id, failed, counts.failed, () => "bad");
  const some = (notes) => {
    const others = notes.slice(MOST_REASONS);
    return [
      notes.slice(0, MOST_REASONS),
      others.length > 0 && h("details", h("summary", `${others.length} more`), others),
    ];
  };
  return h(
    "div.pair",
    (problem || failures.length > 0) &&
      card("Why tasks failed", null, problem && reason(problem, "bad"), some(failures)),
    waits.length > 0 && card("Why tasks wait", null, some(waits)),
  );
}
