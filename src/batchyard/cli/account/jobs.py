"""Lists and shows jobs, and their preparation and release on each node."""

from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import parse_qsl, urlsplit

from batchyard.cli.output import executions
from batchyard.cli.output.display import Display, Json, Value, counted, duration, moment, note, state
from batchyard.cli.output.executions import PREPARATION, RELEASE
from batchyard.cli.status import lookup, owners, queries
from batchyard.client.http import Client

_TITLES = ("JOB", "STATE", "TASKS", "CREATED", "POOL")
_STEP_TITLES = ("NODE", "STEP", "STATE", "EXIT", "TIME", "CAUSE")
_MOST_NEWEST = 1000
_AWAITED = {"success": "succeeds", "end": "ends", "failure": "fails", "start": "starts"}


def list_jobs(client: Client, display: Display, *, unfinished: bool, limit: int | None, user: str | None) -> None:
    """The newest first. A pipe gets each page as it comes."""
    select = "*" if display.is_json else "id,displayName,state,creationTime,executionInfo,owner"
    query = {
        "$select": f"{select},status,taskCounts",
        "newest": str(min(limit or _MOST_NEWEST, _MOST_NEWEST)),
        "unfinished": str(unfinished).lower(),
    }
    nothing = "No job is unfinished." if unfinished else "There are no jobs. `batchyard run -- echo hi` runs one."
    if user is not None:
        query["user"] = user
        nothing = f"No {'unfinished ' * unfinished}job belongs to {user.lower()}."
    first = client.get("/jobs", query)
    jobs: Iterable[Json] = islice(_from_page(client, first), limit)
    titles = owners.with_column(display, _TITLES, "OWNER" if first["value"] and "owner" in first["value"][0] else None)
    if display.is_for_people:
        jobs = list(jobs)
    rows = ((job, owners.with_column(display, _cells(display, job), job.get("owner"))) for job in jobs)
    # A job that is known by its number needs its name beside it. Programs have --json for that.
    if display.is_for_people and any(job.get("displayName") for job in jobs):
        titles = (titles[0], "NAME", *titles[1:])
        rows = ((job, (cells[0], job.get("displayName"), *cells[1:])) for job, cells in rows)
    display.listing(titles, rows, nothing)
    if display.is_for_people and limit is not None and first["total"] > limit:
        note(f"These are the newest {limit} of {counted(first['total'], 'job')}. --all shows the rest.")


def _from_page(client: Client, page: Json) -> Iterator[Json]:
    yield from page["value"]
    if link := page.get("odata.nextLink"):
        yield from client.items("/jobs", dict(parse_qsl(urlsplit(link).query)))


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


def _cells(display: Display, job: Json) -> tuple[Value, ...]:
    origin = moment(job["creationTime"]), job["executionInfo"].get("poolId")
    if display.is_for_people:
        return job["id"], state(job["status"]), executions.shares(job["status"]), *origin
    numbers = (job["taskCounts"][name] for name in ("active", "running", "succeeded", "failed"))
    return job["id"], job["state"], *numbers, *origin, state(job["status"])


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
