// Cancel and retry, each behind a confirmation.
import { path, post } from "../api.js";
import { confirmThen } from "../dialogs.js";
import { h } from "../dom.js";
import { plural } from "../format.js";

const REOPENS = "A completed job is opened again, and its preparation and release run anew.";

const action = (key, request) =>
  h("button", { key, "aria-keyshortcuts": key, onclick: () => confirmThen(request) }, request.verb);

export const cancelJob = (job) =>
  action("c", {
    verb: "Cancel job",
    question: `Cancel ${job}?`,
    consequence: "Its running tasks are stopped, and those that wait will not start. Its release task runs.",
    isHarmful: true,
    act: () => post(path`jobs/${job}/terminate`, { terminateReason: "UserTerminate" }),
  });

export const retryJob = (job, failed) =>
  action("r", {
    verb: "Retry failed",
    question: `Retry ${plural(failed, "failed task")}?`,
    consequence: `They run again, and their output is replaced. ${REOPENS}`,
    act: () => post(path`jobs/${job}/retry`),
  });

export const cancelTask = (job, task) =>
  action("c", {
    verb: "Cancel task",
    question: `Cancel ${task}?`,
    consequence: "It is stopped if it runs, and counts as failed. The rest of the job goes on.",
    isHarmful: true,
    act: () => post(path`jobs/${job}/tasks/${task}/terminate`),
  });

export const retryTask = (job, task) =>
  action("r", {
    verb: "Retry task",
    question: `Retry ${task}?`,
    consequence: `It runs again, and its output is replaced. ${REOPENS}`,
    act: () => post(path`jobs/${job}/retry`, { taskIds: [task] }),
  });
