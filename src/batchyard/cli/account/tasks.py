"""Lists and shows a job's tasks."""

from itertools import islice

from batchyard.cli import executions, queries
from batchyard.cli.account import lookup
from batchyard.cli.display import Display, Json, Value, duration, moment, note, state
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
    query = {} if display.is_json else {"$select": _FIELDS}
    if only:
        query["$filter"] = _FILTERS[only]
    if limit is not None:
        # One more tells whether any are left out.
        query["maxresults"] = str(min(limit + 1, 1000))
    tasks = client.items(route("jobs", job["id"], "tasks"), query)
    rows = ((task, _cells(job, task)) for task in islice(tasks, limit))
    display.listing(_TITLES, rows, f"Job {job['id']} has no {f'{only} ' if only else ''}tasks.")
    if display.is_for_people and next(tasks, None):
        counts = queries.task_counts(client, job["id"])
        tally = executions.tally(counts, has_ended=job["state"] in executions.ENDED_JOB_STATES)
        note(f"These are the first {limit}. In all: {tally}. --state narrows the list; --all shows the rest.")


def show_task(client: Client, display: Display, job_id: str, task_id: str) -> None:
    job = lookup.job(client, job_id)
    task = lookup.task(client, job["id"], task_id)
    info, place = task["executionInfo"], task.get("nodeInfo", {})
    members = queries.gang(client, job["id"], task["id"])["members"] if executions.has_members(task) else []
    fields: dict[str, Value] = {
        "Task": task["id"],
        "Name": task.get("displayName"),
        "Job": job["id"],
        "State": state(_state(job, task)),
        "Why": _why_waiting(client, job, task) if task["state"] == "active" else executions.cause(info),
        "Command": _command(task),
        "Depends on": _parents(task.get("dependsOn", {})),
        "Pool": place.get("poolId"),
        "Node": place.get("nodeId"),
        "Created": moment(task["creationTime"]),
        "Started": moment(info.get("startTime")),
        "Time": duration(info),
        "Exit code": info.get("exitCode"),
        "Retries": info["retryCount"] or None,
        "Requeues": info["requeueCount"] or None,
    }
    display.details(task | {"members": members} if members else task, fields)
    display.appendix(_MEMBER_TITLES, map(_member_cells, members))


def _state(job: Json, task: Json) -> str:
    if task["state"] == "completed":
        return "failed" if "failureInfo" in task["executionInfo"] else "succeeded"
    if task["state"] == "active":
        return "not-run" if job["state"] in executions.ENDED_JOB_STATES else "waiting"
    return str(task["state"])


def _cells(job: Json, task: Json) -> tuple[Value, ...]:
    info, node = task["executionInfo"], task.get("nodeInfo", {}).get("nodeId")
    seconds = None if task["state"] == "active" else duration(info)
    return task["id"], state(_state(job, task)), info.get("exitCode"), seconds, node, _command(task)


def _member_cells(member: Json) -> tuple[Value, ...]:
    course = state(executions.outcome(member)), member.get("exitCode"), duration(member)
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
