// The server's explanations of why work waits or failed.
import { links } from "../address.js";
import { h } from "../dom.js";
import { count } from "../format.js";

const MOST_NAMES = 5;
const TAIL_LINES = 8;

/** The server puts commands between backquotes. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** Turns a code such as WaitingForGpus into a heading. */
const spelledOut = (code = "") =>
  /^([A-Z][a-z]+)+$/.test(code)
    ? code.replace(/\B[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`).replace(/\bgpu/i, "GPU")
    : code;

/** For an explanation, or a failureInfo with a `tone`. `about` says whom it is about, and `link` leads to more. */
export function reason({ code, message, summary, remedy, stderrTail, tone: given }, tone, about, link) {
  return h(
    "div.note",
    { class: given ?? tone },
    h("div.about", h("strong", { title: !summary && code }, summary || spelledOut(code)), about),
    h("p", message),
    stderrTail && h("pre", stderrTail.trimEnd().split("\n").slice(-TAIL_LINES).join("\n")),
    (link || remedy) && h("p.remedy", link, link && " ", remedy && prose(remedy)),
  );
}

/** One cause of a job's explanation, with the tasks that share it. */
export function cause(job, pool, explanation) {
  const { taskId, others, count: total, outlook } = explanation;
  const about = names([taskId, ...others], total, "task", (id) => links.task(job, id));
  if (outlook !== "failed") return reason(explanation, null, about, obstacleLink(job, pool, explanation));
  // The remedy is for one task, and is on its page.
  const link = explanation.stderrTail && errorsLink(links.task(job, taskId), `Read the output of ${taskId}`);
  return reason({ ...explanation, remedy: "" }, null, about, link);
}

/** One cause for which a job's preparation or release failed, with its nodes. */
export function stepFailure(job, failure) {
  const place = (node) => links.jobNode(job, node, failure.step);
  const [first] = failure.nodeIds;
  const about = names(failure.nodeIds, failure.count, "node", place);
  const link = (failure.stderrTail ? errorsLink : outputLink)(place(first), `Read the output on ${first}`);
  return reason({ ...failure, remedy: "" }, "bad", about, link);
}

function obstacleLink(job, pool, { code, nodeId }) {
  if (!nodeId) return null;
  const text = `See ${nodeId}.`;
  return outputLink(code === "PreparationFailed" ? links.jobNode(job, nodeId) : links.pool(pool, nodeId), text);
}

const outputLink = (href, text) => h("a", { href }, text);

/** Leads to the rest of the standard error that a note quotes. */
const errorsLink = (href, text) => outputLink(`${href}${href.includes("?") ? "&" : "?"}stream=stderr`, text);

function names(ids, total, noun, linkTo) {
  const shown = ids.slice(0, MOST_NAMES);
  return h(
    "span.names",
    total > 1 && h("span.tag", `${count(total)} ${noun}s`),
    shown.map((id) => h("a", { href: linkTo(id) }, id)),
    total > shown.length && h("span.muted", `and ${count(total - shown.length)} more`),
  );
}
