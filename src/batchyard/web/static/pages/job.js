// One job: its progress, why it waits or failed, its timeline and its tasks.
import { links } from "../address.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment } from "../format.js";
import { cancelJob, retryJob } from "../parts/actions.js";
import { badge, card, empty, facts, heading, loaded, progress } from "../parts/basics.js";
import { tasks } from "../parts/tasks.js";
import { timeline } from "../parts/timeline.js";
import { reason, reasons } from "../parts/why.js";
import { use } from "../sources.js";

const MOST_REASONS = 2;
const EVERY = 3000;
const crumbs = [["Jobs", "#/jobs"]];
// The id on show, if it is of another user's job. Its events do not come here, so the page asks again by itself.
let othersJob;

export function jobPage(options, id) {
  const source = use("job", path`jobs/${id}`, { every: othersJob === id && EVERY });
  const job = source.data;
  if (!job) return [heading({ crumbs, title: id }), loaded(source)];
  othersJob = job.isRestricted && id;
  if (job.isRestricted) return othersJobPage(job);
  const isOpen = job.state !== "completed";
  const counts = use("counts", path`jobs/${id}/taskcounts?api-version=2025-06-01`).data?.taskCounts;
  // Other jobs and the pool's nodes change the reasons, and this page does not hear of them.
  const why = use("why", path`jobs/${id}/why`, { every: isOpen && EVERY }).data;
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

function othersJobPage(job) {
  const address = path`jobs/${job.id}/taskcounts?api-version=2025-06-01`;
  const counts = use("counts", address, { every: EVERY }).data?.taskCounts;
  return [
    heading({ crumbs, title: job.id, state: badge(job.state) }),
    counts && summary(job, counts),
    empty(`Only ${job.owner} and administrators can see this job's tasks`),
  ];
}

function summary({ executionInfo: run, priority, owner }, counts) {
  const figure = (amount, tone) => h("span.figure", { class: amount > 0 && tone }, count(amount));
  return h(
    "section.card",
    { "aria-label": "Summary" },
    facts({
      Succeeded: figure(counts.succeeded, "good"),
      Failed: figure(counts.failed, "bad"),
      Running: figure(counts.running, "busy"),
      Waiting: figure(counts.active),
      Owner: owner,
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
