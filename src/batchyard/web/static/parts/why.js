// The server's explanations of why work waits or failed.
import { links } from "../address.js";
import { h } from "../dom.js";
import { count, sum } from "../format.js";

const MOST_NAMES = 5;
const TAIL_LINES = 8;

/** `tasks` says whom it is about. */
export function reason({ code, message, remedy, stderrTail }, tone, tasks) {
  return h(
    "div.note",
    { class: tone },
    h("div.about", h("strong", code), tasks),
    h("p", message),
    stderrTail && h("pre", stderrTail.trimEnd().split("\n").slice(-TAIL_LINES).join("\n")),
    remedy &&
      h(
        "p.remedy",
        remedy.split("`").map((part, index) => (index % 2 ? h("code", part) : part)),
      ),
  );
}

/** One note for each distinct reason, with the tasks that share it. The explanations may be a sample of `total`. */
export function reasons(job, explanations, total, toneOf) {
  const tally = (items) => sum(items.map((item) => item.count));
  const atLeast = tally(explanations) < total ? "at least " : "";
  const groups = new Map();
  for (const item of explanations) groups.set(item.message, [...(groups.get(item.message) ?? []), item]);
  return [...groups.values()].map((items) => {
    const names = items.slice(0, MOST_NAMES).map(({ taskId }) => h("a", { href: links.task(job, taskId) }, taskId));
    const others = tally(items) - names.length;
    return reason(items[0], toneOf(items[0]), [
      names,
      others > 0 && h("span.muted", `and ${atLeast}${count(others)} more`),
    ]);
  });
}
