// Where a gang's members stand: each distinct Python stack once, with the odd one first.
import { adjust, links } from "../address.js";
import { get, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, duration, moment, plural } from "../format.js";
import { use } from "../sources.js";
import { button, card, empty } from "./basics.js";

// As long as `batchyard why` lets a gang be silent before it looks.
const SILENT_SECONDS = 60;
// Taking stacks starts a process for each member, so events do not bring the next look forward.
const BETWEEN_LOOKS = 30_000;
const KINDS = { odd: ["the odd one out", "bad"], waiting: ["waiting", "wary"], helper: ["helper"] };

export function stacks(job, task, shown, gang, options) {
  if (gang.stacks) {
    return card("Stacks", h("span.muted.push", "as they were when the gang stalled"), groups(gang.stacks));
  }
  if (gang.phase !== "running") return null;
  const address = options.stacks
    ? path`jobs/${job}/tasks/${task}/stacks#${options.stacks}`
    : withQuery(path`jobs/${job}/silent-gangs`, { task, seconds: SILENT_SECONDS });
  const subject = [job, task, shown?.number].join("/");
  const source = use("stacks", address, { every: BETWEEN_LOOKS / 6, load: look, subject });
  const { all: [found] = [], time } = source.data ?? {};
  const isTaking = Boolean(options.stacks) && source.pending;
  const tools = h(
    "div.actions",
    found && h("span.muted", `taken at ${moment(time)}`),
    button("Take stacks", () => adjust({ stacks: Date.now() }), { "aria-busy": isTaking && "true" }),
  );
  const hint = h("p.muted", "They are taken when no member has written output for a minute, or when you ask.");
  return card("Stacks", tools, found ? findings(found) : source.error ? empty(source.error.message) : hint);
}

/** For a job's page: its gangs that seem to hang, as `batchyard why` tells of them. */
export function silentGangs(job) {
  const address = withQuery(path`jobs/${job}/silent-gangs`, { seconds: SILENT_SECONDS });
  const note = ({ taskId, silentSeconds, summary }) =>
    h(
      "p.note.wary",
      { key: taskId },
      `The gang has written no output for ${duration(silentSeconds * 1000)}. ${summary} `,
      h("a.onward", { href: links.task(job, taskId) }, `See the stacks of ${taskId}`),
    );
  return use("silent gangs", address, { every: BETWEEN_LOOKS / 6, load: look }).data?.all.map(note);
}

async function look(address, before) {
  if (before?.address === address && Date.now() - before.time < BETWEEN_LOOKS) return before;
  const reply = await get(address.split("#")[0]);
  return { address, time: Date.now(), all: reply.value ?? [reply] };
}

function findings({ silentSeconds, summary, groups: all }) {
  const isSilent = silentSeconds >= SILENT_SECONDS;
  const silence = isSilent && `No member has written output for ${duration(silentSeconds * 1000)}. `;
  return [h("p.note", { class: isSilent && "wary" }, silence, summary), groups(all)];
}

const groups = (all) => all.length > 0 && h("div.stacks", all.map(group));

function group({ count: size, names, kind, where, frames }, index) {
  const [words, tone] = KINDS[kind] ?? [];
  const more = size > names.length && ` and ${count(size - names.length)} more`;
  const frame = ({ function: name, file, line, library }) =>
    h("li", { class: library && "library" }, h("span", name), " ", h("span.muted", `${file}:${line}`));
  return h(
    "details.stack",
    { class: tone, open: index < 2 && kind !== "helper" },
    h(
      "summary",
      h("strong", size === 1 ? names[0] : `${count(size)} processes`),
      h("span.where", where),
      words && h("span.tag", { class: tone }, words),
    ),
    size > 1 && h("p.muted", names.join(", "), more),
    h("ol", { "aria-label": `${plural(frames.length, "call")}, the innermost last` }, frames.map(frame)),
  );
}
