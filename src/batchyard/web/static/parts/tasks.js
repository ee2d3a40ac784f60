// A job's tasks, a page at a time, with a column for each name of its sweeps. The server finds and sorts them.
import { adjust, links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, elapsed, moment, sum } from "../format.js";
import { use } from "../sources.js";
import { badge, card, choices, empty, loaded, rowLink, search, skipPager, table } from "./basics.js";

const PAGE = 50;
// Whether a task is stuck or out of reach changes without an event.
const EVERY = 3000;

const narrow = (changes) => adjust({ ...changes, skip: null });

export function tasks(job, { state = "", text, sort, skip }, isOpen) {
  const address = withQuery(path`jobs/${job}/task-table`, { state, text, sort, skip });
  const source = use("tasks", address, { subject: job, every: isOpen && EVERY });
  const { data } = source;
  const hint = data?.names.length ? `Id, command or ${data.names[0]}=value` : "Id, name or command";
  const tools = h(
    "div.actions.filters",
    data && choices("State", states(data), state, (state) => narrow({ state })),
    search(hint, text, (text) => narrow({ text })),
  );
  const showAll = h("button", { onclick: () => narrow({ state: null, text: null, sort: null }) }, "Show all tasks");
  const nothing = state || text || skip ? empty("No task matches", showAll) : empty("This job has no tasks yet");
  const found = ({ value, names }) => table(columns(names, sort), value.map((task) => row(job, task, names, text)));
  return card(
    "Tasks",
    [text && data?.total > 0 && h("span.muted", `${count(data.total)} found`), tools],
    loaded(source, () => [
      h("div.found", { class: source.pending && "pending" }, data.value.length ? found(data) : nothing),
      skipPager("Tasks", "skip", skip, PAGE, data.total),
    ]),
    source.error?.code === "InvalidQueryParameterValue" && h("div.actions", showAll),
  );
}

/** The result that is chosen stays on offer when no task has it any more. */
function states({ shares, chosen, total }) {
  const all = { result: "", words: "all", count: sum(shares.map((share) => share.count)) };
  const isMissing = chosen && !shares.some((share) => share.result === chosen.result);
  return [all, ...shares, ...(isMissing ? [{ ...chosen, count: total }] : [])].map((share) => [
    share.result,
    [share.words, " ", h("span.muted", count(share.count))],
  ]);
}

function columns(names, sort = "id") {
  /** Amounts start with the largest. */
  function sorted(title, order, classes = "") {
    const direction = { [order]: "ascending", [`-${order}`]: "descending" }[sort];
    const isNextDescending = direction ? direction === "ascending" : classes.includes("number");
    const next = isNextDescending ? `-${order}` : order;
    const onclick = () => narrow({ sort: next === "id" ? null : next });
    return [h("button.sorter", { onclick }, title), classes, { "aria-sort": direction }];
  }
  return [
    sorted("Task", "id", "identity"),
    ...names.map((name) => sorted(name, `sweep.${name}`, "swept")),
    sorted("State", "state"),
    sorted("Time", "time", "number"),
    sorted("Peak memory", "memory", "number"),
    sorted("Exit", "exit", "number minor"),
    sorted("Started", "started", "number minor"),
    sorted("Node", "node", "minor"),
    ["Command", "wide minor"],
  ];
}

function row(job, task, names, text) {
  const { id, displayName, command } = task;
  return [
    id,
    [
      rowLink(links.task(job, id), id),
      task.isGang && h("span.tag", "gang"),
      displayName && h("div.beneath", { title: displayName }, displayName),
    ],
    ...task.values.map((value, index) => value !== null && valueButton(names[index], value, text)),
    [badge(task.status), task.tries > 1 && h("span.tag", `${count(task.tries)} tries`)],
    elapsed(task.started, task.ended),
    task.peakMemory && bytes(task.peakMemory),
    task.exitCode,
    moment(task.started),
    task.nodeId,
    h("code", { title: command }, command),
  ];
}

/** The keyboard has the search box for this, and is spared a stop in every cell. */
function valueButton(name, value, text = "") {
  const test = `${name}=${/[\s"]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value}`;
  const onclick = () => narrow({ text: ` ${text} `.includes(` ${test} `) ? text : `${text} ${test}`.trim() });
  return h("button.value", { onclick, tabindex: -1, title: `Show only ${test}` }, value);
}
