"""Lists and shows a job's tasks."""

from collections.abc import Iterator
from itertools import islice

from batchyard.cli import sweep_values
from batchyard.cli.output import executions
from batchyard.cli.output.display import Display, Json, Value, duration, moment, note, plain, state
from batchyard.cli.output.executions import exit_code, signal
from batchyard.cli.output.spreadsheet import write_csv
from batchyard.cli.status import lookup, queries
from batchyard.client.http import Client, route

_TITLES = ("TASK", "STATE", "EXIT", "TIME", "NODE", "COMMAND")
_MEMBER_TITLES = ("MEMBER", "STATE", "EXIT", "TIME", "NODE", "ADDRESS")
_FIELDS = "id,state,executionInfo,nodeInfo,commandLine,gang"
_FILTERS = {
    "waiting": "state eq 'active'",
    "active": "state eq 'active'",
    "preparing": "state eq 'preparing'",
    "running": "state eq 'running'",
    "completed": "state eq 'completed'",
    "succeeded": "executionInfo/result eq 'success'",
    "failed": "executionInfo/result eq 'failure'",
}


def list_tasks(client: Client, display: Display, job_id: str, *, only: str | None, limit: int | None) -> None:
    job = lookup.job(client, job_id)
    names = list(sweep_values.variables_of(job))
    tasks = _tasks(client, job, only, limit, whole=display.is_json)
    rows = ((task, (*_cells(job, task), *_swept(task, names))) for task in islice(tasks, limit))
    nothing = f"Job {job['id']} has no {f'{only} ' if only else ''}tasks."
    display.listing((*_TITLES, *names), rows, nothing, extras=len(names))
    if display.is_for_people and next(tasks, None):
        counts = queries.task_counts(client, job["id"])
        tally = executions.tally(counts, has_ended=job["state"] in executions.ENDED_JOB_STATES)
        note(f"These are the first {limit}. In all: {tally}. --state narrows the list; --all shows the rest.")


def export_tasks(client: Client, job_id: str, *, only: str | None, limit: int | None) -> None:
    job = lookup.job(client, job_id)
    names, titles = list(sweep_values.variables_of(job)), (*_TITLES, "CAUSE")
    rows = (
        list(map(plain, (*_cells(job, task), executions.cause(task["executionInfo"]), *_swept(task, names))))
        for task in islice(_tasks(client, job, only, limit, whole=False), limit)
    )
    write_csv((*titles, *(f"sweep.{name}" if name.upper() in titles else name for name in names)), rows)


def show_task(client: Client, display: Display, job_id: str, task_id: str) -> None:
    job = lookup.job(client, job_id)
    task = _with_values(lookup.task(client, job["id"], task_id), sweep_values.variables_of(job))
    info, place = task["executionInfo"], task.get("nodeInfo", {})
    members = queries.gang(client, job["id"], task["id"])["members"] if executions.has_members(task) else []
    fields: dict[str, Value] = {
        "Task": task["id"],
        "Name": task.get("displayName"),
        "Job": job["id"],
        "State": state(_state(job, task)),
        "Why": _why_waiting(client, job, task) if task["state"] == "active" else executions.cause(info),
        "Command": _command(task),
        "Values": sweep_values.label(task.get("sweep", {})),
        "Depends on": _parents(task.get("dependsOn", {})),
        "Pool": place.get("poolId"),
        "Node": place.get("nodeId"),
        "Created": moment(task["creationTime"]),
        "Started": moment(info.get("startTime")),
        "Time": duration(info),
        "Exit code": info.get("exitCode"),
        "Signal": signal(info),
        "Retries": info["retryCount"] or None,
        "Requeues": info["requeueCount"] or None,
    }
    display.details(task | {"members": members} if members else task, fields)
    display.appendix(_MEMBER_TITLES, map(_member_cells, members))


def _tasks(client: Client, job: Json, only: str | None, limit: int | None, *, whole: bool) -> Iterator[Json]:
    variables = sweep_values.variables_of(job)
    query = {} if whole else {"$select": _FIELDS + ",environmentSettings" * bool(variables)}
    if only:
        query["$filter"] = _FILTERS[only]
    if limit is not None:
        # One more tells whether any are left out.
        query["maxresults"] = str(min(limit + 1, 1000))
    return (_with_values(task, variables) for task in client.items(route("jobs", job["id"], "tasks"), query))


def _with_values(task: Json, variables: dict[str, str]) -> Json:
    values = sweep_values.values_of(task, variables)
    return task | {"sweep": values} if values else task


def _swept(task: Json, names: list[str]) -> list[str | None]:
    return [task.get("sweep", {}).get(name) for name in names]


def _state(job: Json, task: Json) -> str:
    if task["state"] == "completed":
        return "failed" if "failureInfo" in task["executionInfo"] else "succeeded"
    if task["state"] == "active":
        return "not-run" if job["state"] in executions.ENDED_JOB_STATES else "waiting"
    return str(task["state"])


def _cells(job: Json, task: Json) -> tuple[Value, ...]:
    info, node = task["executionInfo"], task.get("nodeInfo", {}).get("nodeId")
    seconds = None if task["state"] == "active" else duration(info)
    return task["id"], state(_state(job, task)), exit_code(info), seconds, node, _command(task)


def _member_cells(member: Json) -> tuple[Value, ...]:
    course = state(executions.outcome(member)), exit_code(member), duration(member)
    return executions.member_label(member), *course, member.get("nodeId"), member.get("address")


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
