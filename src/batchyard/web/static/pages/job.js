// One job: its result, why it waits or failed, its timeline and its tasks.
import { links } from "../address.js";
import { path } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment, sum } from "../format.js";
import { actions } from "../parts/actions.js";
import { badge, card, empty, facts, heading, loaded, progress } from "../parts/basics.js";
import { silentGangs } from "../parts/stacks.js";
import { tasks } from "../parts/tasks.js";
import { timeline } from "../parts/timeline.js";
import { cause, prose, stepFailure } from "../parts/why.js";
import { use } from "../sources.js";

const MOST_CAUSES = 3;
const EVERY = 3000;
const crumbs = [["Jobs", "#/jobs"]];

export function jobPage(options, id) {
  // No event tells that it is stuck or out of reach, nor anything of another user's job.
  const source = use("job", path`jobs/${id}?$select=*,status`, { every: EVERY });
  const job = source.data;
  if (!job) return [heading({ crumbs, title: id }), loaded(source)];
  const title = { crumbs, title: job.id, state: badge(job.status) };
  if (job.isRestricted) {
    return [heading(title), summary(job), empty(`Only ${job.owner} and administrators can see this job's tasks`)];
  }
  const isOpen = job.state !== "completed";
  const why = use("why", path`jobs/${id}/why`, { every: isOpen && EVERY }).data;
  const isBusy = job.state === "terminating" || job.status.tasks.some(({ result }) => result === "running");
  return [
    heading({ ...title, subtitle: job.displayName, actions: actions(job.id) }),
    summary(job, why, isOpen && isBusy && silentGangs(job.id)),
    why && explanations(job, why),
    timeline(job, options, isOpen && isBusy),
    tasks(job.id, options, isOpen),
  ];
}

function summary({ executionInfo: run, status, priority, owner }, why, hangs) {
  const figure = ({ words, tone, count: amount }) => [
    words[0].toUpperCase() + words.slice(1),
    h("span.figure", { class: tone }, count(amount)),
  ];
  const remarks = [
    [why?.silence || status.detail, status.tone],
    ...[...(run.warnings ?? []), why?.notice].map((text) => [text, "wary"]),
  ];
  return h(
    "section.card",
    { "aria-label": "Summary" },
    facts({
      ...Object.fromEntries(status.tasks.map(figure)),
      Owner: owner,
      Pool: h("a", { href: links.pool(run.poolId) }, run.poolId),
      Priority: priority || null,
      Created: moment(run.startTime),
      [run.endTime ? "Took" : "Age"]: elapsed(run.startTime, run.endTime),
    }),
    status.tasks.length > 0 && progress(status.tasks),
    remarks.map(([text, tone]) => text && h("p.note.remark", { class: tone }, prose(text))),
    hangs,
  );
}

function explanations(job, { waiting, failed, steps }) {
  const total = (...results) => sum(job.status.tasks.map((share) => results.includes(share.result) * share.count));
  const ofTasks = (title, causes, all) => {
    const covered = sum(causes.map((each) => each.count));
    const notes = causes.map((each) => cause(job.id, job.executionInfo.poolId, each));
    return causesCard(title, notes, covered < all && `The causes of ${count(covered)} of ${count(all)}`);
  };
  const ofStep = (title, step) => {
    const notes = steps.filter((each) => each.step === step).map((each) => stepFailure(job.id, each));
    return causesCard(title, notes);
  };
  // Of a job that has ended, the summary has said all that there is to say of those that did not run.
  const held = waiting.filter(({ code }) => code !== "JobEnded");
  return h(
    "div.pair.causes",
    ofStep("Why preparation failed", "preparation"),
    ofTasks("Why tasks did not succeed", failed, total("failed", "timedOut", "cancelled")),
    ofStep("Why release failed", "release"),
    ofTasks("Why tasks wait", held, total("waiting", "stuck")),
  );
}

function causesCard(title, notes, scope) {
  const others = notes.slice(MOST_CAUSES);
  return (
    notes.length > 0 &&
    card(
      title,
      scope && h("span.muted", scope),
      h("div.notes", notes.slice(0, MOST_CAUSES)),
      others.length > 0 && h("details", h("summary", `${others.length} more`), h("div.notes", others)),
    )
  );
}
