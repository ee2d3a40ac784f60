"""Lists and shows jobs, and their preparation and release on each node."""

from collections.abc import Iterable, Iterator

from batchyard.cli.output import executions
from batchyard.cli.output.display import Display, Json, Value, counted, duration, moment, note, state
from batchyard.cli.output.executions import PREPARATION, RELEASE
from batchyard.cli.status import lookup, owners, queries
from batchyard.client.errors import ignoring
from batchyard.client.http import Client
from batchyard.model.times import parse_instant

_TITLES = ("JOB", "STATE", "TASKS", "CREATED", "POOL")
_STEP_TITLES = ("NODE", "STEP", "STATE", "EXIT", "TIME", "CAUSE")
_MOST_NEWEST = 1000
_AWAITED = {"success": "succeeds", "end": "ends", "failure": "fails", "start": "starts"}


def list_jobs(client: Client, display: Display, *, unfinished: bool, limit: int | None, user: str | None) -> None:
    """The newest first. Only those shown have their tasks counted."""
    select = "*,status" if display.is_json else "id,displayName,state,creationTime,executionInfo,owner,status"
    jobs, total = _newest(client, select, limit if user is None else None, unfinished=unfinished)
    nothing = "No job is unfinished." if unfinished else "There are no jobs. `batchyard run -- echo hi` runs one."
    if user is not None:
        me, user = owners.caller(client).name, user.lower()
        # A removed user's jobs are found by their name, but are not those of whoever has it now.
        name_of = str if user == me else owners.plain_name
        jobs = [job for job in jobs if name_of(job.get("owner", me)) == user]
        total = len(jobs)
        nothing = f"No {'unfinished ' * unfinished}job belongs to {user}."
    titles = owners.with_column(display, _TITLES, "OWNER" if jobs and "owner" in jobs[0] else None)
    rows = (
        (job, owners.with_column(display, cells, job.get("owner")))
        for job, cells in _rows(client, display, jobs[:limit])
    )
    # A job that is known by its number needs its name beside it. Programs have --json for that.
    if display.is_for_people and any(job.get("displayName") for job in jobs[:limit]):
        titles = (titles[0], "NAME", *titles[1:])
        rows = ((job, (cells[0], job.get("displayName"), *cells[1:])) for job, cells in rows)
    display.listing(titles, rows, nothing)
    if display.is_for_people and limit is not None and total > limit:
        note(f"These are the newest {limit} of {counted(total, 'job')}. --all shows the rest.")


def _newest(client: Client, select: str, limit: int | None, *, unfinished: bool) -> tuple[list[Json], int]:
    """At least `limit` jobs if there are so many, and how many there are."""
    query = {"$select": select}
    if limit is not None and limit <= _MOST_NEWEST:
        page = client.get("/jobs", query | {"newest": str(limit), "unfinished": str(unfinished).lower()})
        return page["value"], page["total"]
    query |= {"$filter": "state ne 'completed'"} if unfinished else {}
    jobs = sorted(client.items("/jobs", query), key=lambda job: -parse_instant(job["creationTime"]))
    return jobs, len(jobs)


def show_job(client: Client, display: Display, job_id: str) -> None:
    job = lookup.any_job(client, job_id)
    info, counts = job["executionInfo"], queries.task_counts(client, job["id"])
    settings = job.get("run", {})
    fields: dict[str, Value] = {
        "Job": job["id"],
        "Name": job.get("displayName"),
        "Owner": job.get("owner"),
        "State": state(job["status"], job["state"]),
        "Result": None if display.is_for_people else state(job["status"]),
        "Detail": job["status"].get("detail"),
        "Ended by": info.get("terminateReason") or info.get("schedulingError", {}).get("message"),
        "Tasks": executions.shares(job["status"]),
        "Pool": info.get("poolId"),
        "Folder": settings.get("cwd"),
        "After": ", ".join(map(_predecessor, settings.get("after", ()))),
        "Priority": job.get("priority") or None,
        "Max parallel": job["maxParallelTasks"] if job.get("maxParallelTasks", -1) > 0 else None,
        "Preparation": job.get("jobPreparationTask", {}).get("commandLine"),
        "Release": job.get("jobReleaseTask", {}).get("commandLine"),
        "Created": moment(job["creationTime"]),
        "Time": duration(info),
    }
    display.details(job | {"taskCounts": counts}, fields)
    display.appendix(_STEP_TITLES, (cells for _, cells in _step_rows(client, job)))


def list_steps(client: Client, display: Display, job_id: str) -> None:
    job = lookup.job(client, job_id)
    nothing = "has not reached a node yet" if "jobPreparationTask" in job else "has no preparation or release task"
    display.listing(_STEP_TITLES, _step_rows(client, job), f"Job {job['id']} {nothing}.")


def _predecessor(dependency: Json) -> str:
    subject = dependency["jobId"] + (f" task {dependency['taskId']}" if dependency.get("taskId") else "")
    return f"{subject} {_AWAITED[dependency.get('condition', 'success')]}"


def _rows(client: Client, display: Display, jobs: Iterable[Json]) -> Iterator[tuple[Json, tuple[Value, ...]]]:
    for job in jobs:
        with ignoring("JobNotFound"):  # It was deleted after it was listed.
            counts = queries.task_counts(client, job["id"])
            origin = moment(job["creationTime"]), job["executionInfo"].get("poolId")
            if display.is_for_people:
                cells: tuple[Value, ...] = state(job["status"]), executions.shares(job["status"]), *origin
            else:
                numbers = (counts[name] for name in ("active", "running", "succeeded", "failed"))
                cells = job["state"], *numbers, *origin, state(job["status"])
            yield job | {"taskCounts": counts}, (job["id"], *cells)


def _step_rows(client: Client, job: Json) -> Iterator[tuple[Json, tuple[Value, ...]]]:
    for job_node in queries.job_nodes(client, job):
        for step, key in (("preparation", PREPARATION), ("release", RELEASE)):
            if info := job_node.get(key):
                course = executions.outcome(info), info.get("exitCode"), duration(info), executions.cause(info)
                item = (
                    {"poolId": job_node["poolId"], "nodeId": job_node["nodeId"], "step": step}
                    | info
                    | {"status": job_node["status"][step]}
                )
                yield item, (job_node["nodeId"], step, *course)
