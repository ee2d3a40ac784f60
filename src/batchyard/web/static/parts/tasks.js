// A job's tasks, a page at a time. The server does the filtering.
import { adjust, links } from "../address.js";
import { path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, elapsed, moment, plural } from "../format.js";
import { use } from "../sources.js";
import { badge, card, choices, empty, loaded, outcome, pager, rowLink, search, table } from "./basics.js";

const PAGE = 50;
const FILTERS = new Map([
  ["waiting", "state eq 'active'"],
  ["running", "(state eq 'running' or state eq 'preparing')"],
  ["succeeded", "state eq 'completed' and executionInfo/result eq 'success'"],
  ["failed", "executionInfo/result eq 'failure'"],
]);
const COLUMNS = { Task: "", State: "", Node: "", Started: "number", Time: "number", Exit: "number", Command: "wide" };
// A token leads only forwards.
const pageBefore = new Map();

export function tasks(job, options, counts) {
  const { state = "", prefix, page } = options;
  const conditions = [FILTERS.get(state), prefix && `startswith(id, '${prefix.replaceAll("'", "''")}')`];
  const address = withQuery(path`jobs/${job}/tasks`, {
    $filter: conditions.filter(Boolean).join(" and "),
    $select: "id,displayName,state,commandLine,gang,executionInfo,nodeInfo",
    $skiptoken: page,
    maxresults: PAGE,
  });
  const source = use("tasks", address);
  const tools = h(
    "div.actions",
    choices("State", states(counts), state, (state) => adjust({ state, page: null })),
    search("Id starts with", prefix, (prefix) => adjust({ prefix, page: null })),
  );
  const nothing = state || prefix || page ? empty("No task matches") : empty("This job has no tasks yet");
  return card(
    "Tasks",
    tools,
    loaded(source, (data) => [
      data.value.length
        ? table(
            COLUMNS,
            data.value.map((task) => row(job, task)),
          )
        : nothing,
      pages(data, page, source.pending),
    ]),
  );
}

function states({ active, running, succeeded, failed }) {
  const amounts = { "": active + running + succeeded + failed, waiting: active, running, succeeded, failed };
  return Object.entries(amounts).map(([name, amount]) => [name, [name || "all", " ", h("span.muted", count(amount))]]);
}

function row(job, { id, displayName, state, commandLine, gang, executionInfo: run, nodeInfo }) {
  const hasRun = state === "running" || state === "completed";
  return [
    id,
    [rowLink(links.task(job, id), id), gang && h("span.tag", "gang"), displayName && h("span.aside", displayName)],
    badge(outcome(state, run.result)),
    state !== "active" && nodeInfo?.nodeId,
    hasRun && moment(run.startTime),
    hasRun && elapsed(run.startTime, run.endTime),
    run.exitCode,
    h("code", (commandLine ?? "").slice(0, 300)),
  ];
}

function pages(data, page, isPending) {
  const link = data["odata.nextLink"];
  if (!link && !page) return null;
  const token = link && new URL(link).searchParams.get("$skiptoken");
  function next() {
    pageBefore.set(token, page);
    adjust({ page: token });
  }
  const previous = () => adjust({ page: pageBefore.get(page) });
  return pager(`${plural(data.value.length, "task")} on this page`, page && previous, link && !isPending && next);
}
