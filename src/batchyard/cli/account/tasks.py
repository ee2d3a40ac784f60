"""Lists and shows a job's tasks."""

from collections.abc import Iterator
from itertools import islice

from batchyard.cli.errors import printable
from batchyard.cli.output import barriers, executions
from batchyard.cli.output.display import Cell, Display, Json, Value, duration, elapsed, moment, note, plain, state
from batchyard.cli.output.executions import exit_code, signal
from batchyard.cli.output.spreadsheet import write_csv
from batchyard.cli.status import lookup, queries
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model import sweep_values
from batchyard.model.sizes import format_bytes
from batchyard.model.times import SECOND, parse_duration

# By node id.
_Hosts = dict[str | None, str]

_TITLES = ("TASK", "STATE", "EXIT", "TIME", "NODE", "COMMAND")
_USAGE_TITLES = ("CPU", "MEMORY")
# Unlikely to be the names of a sweep.
_CSV_USAGE_TITLES = ("CPU_SECONDS", "PEAK_MEMORY")
_TRY_TITLES = ("TRY", "RESULT", "EXIT", "TIME", *_USAGE_TITLES, "NODE", "CAUSE")
_MEMBER_TITLES = ("MEMBER", "STATE", "EXIT", "TIME", "NODE", "ADDRESS")
_FIELDS = "id,state,executionInfo,nodeInfo,commandLine,gang,lastTry,status"
_ENDINGS = {"TaskEnded": "stopped", "OutOfMemory": "out of memory"}
_FILTERS = {
    "waiting": "state eq 'active'",
    "active": "state eq 'active'",
    "preparing": "state eq 'preparing'",
    "running": "state eq 'running'",
    "completed": "state eq 'completed'",
    "succeeded": "executionInfo/result eq 'success'",
    "failed": "executionInfo/result eq 'failure'",
}
# Batch's filters cannot tell these results from the rest of a wider state.
_NARROWER = {"cancelled": ("failed", "cancelled"), "timed-out": ("failed", "timedOut"), "not-run": ("active", "notRun")}


def list_tasks(client: Client, display: Display, job_id: str, *, only: str | None, limit: int | None) -> None:
    job = lookup.job(client, job_id)
    names = list(sweep_values.variables_of(job))
    tasks = _tasks(client, job, only, limit, whole=display.is_json)
    nothing = f"Job {job['id']} has no {f'{only} ' if only else ''}tasks."
    hosts = _hosts(client)
    if display.is_for_people:
        _draw_tasks(display, list(islice(tasks, limit)), names, nothing, hosts)
    else:
        # Later columns come last, so that the others keep their numbers.
        def row(task: Json) -> tuple[Value, ...]:
            later = *_swept(task, names), *_usage(task.get("lastTry")), _cause(task), state(task["status"])
            return *_cells(task), *later, *([hosts.get(_node_of(task))] if hosts else [])

        display.listing((), ((task, row(task)) for task in islice(tasks, limit)), nothing)
    if display.is_for_people and next(tasks, None):
        tally = executions.shares(job["status"])
        note(f"These are the first {limit}. In all: {tally}. --state narrows the list; --all shows the rest.")


def _hosts(client: Client) -> _Hosts:
    """Empty unless it is a cluster."""
    machines = client.items(f"{OWN_ROUTES}/machines") if queries.default_pool(client).is_cluster else ()
    return {node["nodeId"]: machine["hostname"] for machine in machines for node in machine["nodes"]}


def _node_of(task: Json) -> str | None:
    node: str | None = task.get("nodeInfo", {}).get("nodeId")
    return node


def _place(node: str | None, hosts: _Hosts) -> Value:
    return Cell(node, f"{hosts[node]} ({node})") if node and node in hosts else node


def _draw_tasks(display: Display, tasks: list[Json], names: list[str], nothing: str, hosts: _Hosts) -> None:
    """The usage comes after the time, once there is any."""
    count = len(_USAGE_TITLES) * any("lastTry" in task for task in tasks)
    at = _TITLES.index("NODE")

    def row(task: Json) -> tuple[Value, ...]:
        cells, place = _cells(task), _place(_node_of(task), hosts)
        return *cells[:at], *_usage(task.get("lastTry"))[:count], place, *cells[at + 1 :], *_swept(task, names)

    titles = (*_TITLES[:at], *_USAGE_TITLES[:count], *_TITLES[at:], *names)
    display.listing(titles, ((task, row(task)) for task in tasks), nothing, extras=len(names))


def export_tasks(client: Client, job_id: str, *, only: str | None, limit: int | None) -> None:
    job = lookup.job(client, job_id)
    names, titles = list(sweep_values.variables_of(job)), (*_TITLES, "CAUSE")
    rows = (
        list(map(plain, (*_cells(task), _cause(task), *_swept(task, names), *_usage(task.get("lastTry")))))
        for task in islice(_tasks(client, job, only, limit, whole=False), limit)
    )
    swept = (f"sweep.{name}" if name.upper() in titles or name in _CSV_USAGE_TITLES else name for name in names)
    write_csv((*titles, *swept, *_CSV_USAGE_TITLES), rows)


def show_task(client: Client, display: Display, job_id: str, task_id: str) -> None:
    job = lookup.job(client, job_id)
    task = _with_values(lookup.task(client, job["id"], task_id), sweep_values.variables_of(job))
    info, place = task["executionInfo"], task.get("nodeInfo", {})
    members = queries.gang(client, job["id"], task["id"])["members"] if executions.has_members(task) else []
    tries = queries.tries(client, job["id"], task["id"])
    hosts = _hosts(client)
    cpu_time, peak_memory = _usage(tries[-1] if tries else None)
    fields: dict[str, Value] = {
        "Task": task["id"],
        "Name": task.get("displayName"),
        "Job": job["id"],
        "State": _state(task),
        "Result": None if display.is_for_people else state(task["status"]),
        "Why": _why_waiting(client, job, task) if task["state"] == "active" else executions.cause(info),
        "Command": _command(task),
        "Values": sweep_values.label(task.get("sweep", {})),
        "Depends on": _parents(task.get("dependsOn", {})),
        "Pool": place.get("poolId"),
        "Node": place.get("nodeId"),
        **({"Host": hosts.get(_node_of(task))} if hosts else {}),
        "Created": moment(task["creationTime"]),
        "Started": moment(info.get("startTime")),
        "Time": duration(info),
        "CPU time": cpu_time,
        "Peak memory": peak_memory,
        "Exit code": info.get("exitCode"),
        "Signal": signal(info),
        "Retries": info["retryCount"] or None,
        "Requeues": info["requeueCount"] or None,
    }
    if not display.is_for_people:
        fields |= {f"Try {each['number']}": _try_line(each) for each in tries}
    record = queries.barriers(client, job["id"], task["id"]) if "gang" in task else None
    of_gang = ({"members": members} if members else {}) | ({"barriers": record["value"]} if record else {})
    display.details(task | {"tries": tries} | of_gang, fields)
    display.appendix(_TRY_TITLES, (_try_cells(each, hosts) for each in tries))
    display.appendix(_MEMBER_TITLES, (_member_cells(each, hosts) for each in members))
    if record and display.is_for_people and (lines := barriers.describe(record)):
        print(printable("\n".join(["", *lines])))


def _tasks(client: Client, job: Json, only: str | None, limit: int | None, *, whole: bool) -> Iterator[Json]:
    variables = sweep_values.variables_of(job)
    query = {"$select": "*,lastTry,status" if whole else _FIELDS + ",environmentSettings" * bool(variables)}
    wider, result = _NARROWER.get(only or "", (only, None))
    if wider:
        query["$filter"] = _FILTERS[wider]
    if limit is not None and result is None:
        # One more tells whether any are left out.
        query["maxresults"] = str(min(limit + 1, 1000))
    tasks = client.items(route("jobs", job["id"], "tasks"), query)
    return (_with_values(task, variables) for task in tasks if result in (None, task["status"]["result"]))


def _with_values(task: Json, variables: dict[str, str]) -> Json:
    values = sweep_values.values_of(task, variables)
    return task | {"sweep": values} if values else task


def _swept(task: Json, names: list[str]) -> list[str | None]:
    return [task.get("sweep", {}).get(name) for name in names]


def _state(task: Json) -> Cell:
    """A program finds `failed` for all that Batch counts as failed, and the result in a column of its own."""
    if "failureInfo" in task["executionInfo"]:
        return state(task["status"], "failed")
    coarse = {"stuck": "waiting", "unreachable": task["state"]}
    return state(task["status"], coarse.get(task["status"]["result"]))


def _cells(task: Json) -> tuple[Value, ...]:
    info, node = task["executionInfo"], _node_of(task)
    seconds = None if task["state"] == "active" else duration(info)
    return task["id"], _state(task), _ending(task), seconds, node, _command(task)


def _ending(task: Json) -> Value:
    """The exit code of a task that was ended says nothing to a person, and may well be 0."""
    code, failure = exit_code(task["executionInfo"]), task["executionInfo"].get("failureInfo")
    if failure is None or failure["code"] == "FailureExitCode":
        return code
    return Cell(plain(code), _ENDINGS.get(failure["code"], failure["code"]))


def _cause(task: Json) -> str | None:
    return executions.cause(task["executionInfo"])


def _usage(ended_try: Json | None) -> tuple[Value, Value]:
    """Its CPU time and its peak of memory. Without a peak, nothing was measured."""
    usage = (ended_try or {}).get("usage")
    if not usage or not (peak := usage["peakMemoryBytes"]):
        return None, None
    ticks = parse_duration(usage["userCPUTime"]) + parse_duration(usage["kernelCPUTime"])
    return elapsed(ticks / SECOND), Cell(str(peak), format_bytes(peak))


def _try_cells(each: Json, hosts: _Hosts) -> tuple[Value, ...]:
    result = state(each["status"])
    course = exit_code(each), duration(each), *_usage(each)
    return each["number"], result, *course, _place(each["nodeId"], hosts), executions.cause(each)


def _try_line(each: Json) -> str:
    named = zip(_TRY_TITLES[1:-1], map(plain, _try_cells(each, {})[1:-1]), strict=True)
    return " ".join(f"{title.lower()}={value}" for title, value in named if value)


def _member_cells(member: Json, hosts: _Hosts) -> tuple[Value, ...]:
    course = state(member["status"]), exit_code(member), duration(member)
    return executions.member_label(member), *course, _place(member.get("nodeId"), hosts), member.get("address")


def _command(task: Json) -> str:
    if "commandLine" in task:
        return str(task["commandLine"])
    return "; ".join(f"{role['name']}: {role['commandLine']}" for role in task["gang"]["roles"])


def _parents(depends_on: Json) -> str:
    def end(span: Json, name: str) -> str:
        return f"{span.get('prefix', '')}{span[name]:0{span.get('digits') or 1}}"

    spans = [f"{end(span, 'start')} to {end(span, 'end')}" for span in depends_on.get("taskIdRanges", ())]
    return ", ".join([*depends_on.get("taskIds", ()), *spans])


def _why_waiting(client: Client, job: Json, task: Json) -> str:
    return str(queries.task_explanation(client, job["id"], task["id"])["message"])
