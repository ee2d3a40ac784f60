"""`batchyard retry`: runs what has not succeeded, with the submitted folder as it is now."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from batchyard.cli.errors import CommandError, InputError
from batchyard.cli.files.shipping import Shipment
from batchyard.cli.output import executions
from batchyard.cli.output.display import Display, Json, counted, note
from batchyard.cli.run import workdir
from batchyard.cli.run.submission import end_with_its_tasks, with_shipment
from batchyard.cli.status import lookup, queries
from batchyard.cli.status.next_steps import NextSteps
from batchyard.cli.status.origin import Origin, this_user
from batchyard.client import events, submitter
from batchyard.client.datadir import DataDirectory
from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.model.replies.states import JobState


@dataclass(frozen=True, kw_only=True)
class RetryFlags:
    same_files: bool
    fresh: bool
    # The shipped folder, if it is no longer where it was.
    files: Path | None
    ship: list[Path]
    data: Path | None


def retry(client: Client, display: Display, job_id: str, task_ids: list[str], flags: RetryFlags) -> None:
    job = lookup.job(client, job_id)
    name, origin = job["id"], Origin.for_paths(client, job)
    if "terminal" in job.get("run", ()):
        raise CommandError(f"job {name} needs a terminal, which a retry cannot give it; use `batchyard run -i` again")
    _check_flags(job, origin, flags)
    client.request("POST", f"{OWN_ROUTES}/resume")
    if job["state"] == JobState.TERMINATING:
        job = _once_ended(client, name)
    counts = queries.task_counts(client, name)
    if origin and (missing := origin.missing_tasks(job, counts)):
        raise CommandError(
            f"the submission of job {name} was cut short, and {missing:,} of its {counted(origin.task_count, 'task')} "
            "never reached the server. A retry could not do the whole work, so run the command or the job file again"
        )
    chosen = [_retriable_task(client, name, task_id) for task_id in task_ids]
    retried = _request(client, job, origin, chosen, flags) if counts["failed"] or counts["active"] else 0
    if retried and origin and job.get("onAllTasksComplete") != "terminatejob":
        # The job ended between the last of its tasks and the request that lets it end with them.
        with ignoring(*executions.JOB_HAS_ENDED):
            end_with_its_tasks(client, name)

    follow = NextSteps(flags.data).command(f"attach {name}")
    if retried:
        sentence = f"Retrying {counted(retried, 'task')} of job {name}. To follow: {follow}"
    elif job["state"] == JobState.ACTIVE and (counts["active"] or counts["running"]):
        sentence = f"Job {name} goes on. Tasks: {executions.shares(job['status'])}. To follow: {follow}"
        if origin and origin.files and not flags.same_files:
            sentence += "\nNo task was retried, so the job keeps the files that were last shipped."
    else:
        sentence = f"Job {name} has nothing to retry. Tasks: {executions.shares(job['status'])}."
    display.result(sentence, {"jobId": name, "retried": retried})


def _check_flags(job: Json, origin: Origin | None, flags: RetryFlags) -> None:
    given = {"--same-files": flags.same_files, "--fresh": flags.fresh, "--files": flags.files, "--ship": flags.ship}
    cwd = job.get("run", {}).get("cwd")
    for flag in (flag for flag, value in given.items() if value):
        if cwd:
            raise InputError(f"{flag} is for private directories, and job {job['id']} runs in place in {cwd}")
        if flag == "--fresh" and "run" not in job:
            raise InputError(f"--fresh is for private directories, and job {job['id']} keeps none")
        if flag in ("--files", "--ship") and flags.same_files:
            raise InputError(f"{flag} and --same-files contradict each other")
        if flag in ("--files", "--ship") and not (origin and origin.files):
            raise InputError(f"{flag} changes what is shipped, and `run` shipped no folder with job {job['id']}")
    if flags.files and not os.path.isdir(flags.files):
        raise InputError(f"--files takes a folder, and {flags.files} is none")
    for path in flags.ship:
        if not os.path.lexists(path):
            raise InputError(f"--ship: {path} does not exist")


def _once_ended(client: Client, job_id: str) -> Json:
    """A retry is often typed straight after a cancel, while tasks still use their grace period."""
    note(f"Waiting for job {job_id} to finish terminating.")
    for progress in events.progress(client, job_id):
        if progress.state != JobState.TERMINATING:
            break
    return lookup.any_job(client, job_id)


def _retriable_task(client: Client, job_id: str, task_id: str) -> str:
    task = lookup.task(client, job_id, task_id)
    # Only the server knows whether an active task is queued, or was left behind.
    if task["executionInfo"].get("result") != "failure" and task["state"] != "active":
        fate = "succeeded" if task["state"] == "completed" else "has not ended"
        raise CommandError(f"task {task['id']} {fate}, and only a failed task or one that never ran can be retried")
    return str(task["id"])


def _request(client: Client, job: Json, origin: Origin | None, task_ids: list[str], flags: RetryFlags) -> int:
    body: Json = {"fresh": flags.fresh} | ({"taskIds": task_ids} if task_ids else {})
    if origin and origin.is_local and "submitter" in job.get("run", {}):
        body |= _submitter(client, job, origin)
    shipment = None
    if origin and origin.files and not flags.same_files:
        shipment, origin = _current_files(Path(origin.files), origin, flags)
        item = origin.metadata
        body["metadata"] = [item if each["name"] == item.name else each for each in job["metadata"]]

    def send() -> int:
        files = {"workingFiles": shipment.reference} if shipment else {}
        reply = client.request("POST", OWN_ROUTES + route("jobs", job["id"], "retry"), body=body | files)
        return int(reply.json()["retried"])

    return with_shipment(client, shipment, note, send)


def _submitter(client: Client, job: Json, origin: Origin) -> Json:
    """The check is made again, as the folder, the machines or the data directory may have changed since."""
    cwd = job["run"].get("cwd")
    if cwd and not os.path.isdir(cwd):
        raise CommandError(f"job {job['id']} runs in place in {cwd}, which is gone. Put the folder back first")
    folder = Path(cwd or origin.folder)
    check = submitter.check(client, folder) if os.path.isdir(folder) else None
    return {"submitter": check.submitter} if check and workdir.has_passed(check.submitter) else {}


def _current_files(submitted: Path, origin: Origin, flags: RetryFlags) -> tuple[Shipment, Origin]:
    remedy = "Add --same-files to use what was submitted, or name the folder with --files DIR"
    if flags.files is None and not origin.is_local:
        raise CommandError(f"the job's folder {submitted} is that of {origin.user}. {remedy}")
    root = flags.files.absolute() if flags.files else submitted
    if not (os.path.isdir(root) and os.access(root, os.R_OK | os.X_OK)):
        raise CommandError(f"the job's folder {root} cannot be read any more. {remedy}")
    # A path that was shipped on request moves with the folder.
    earlier = (root / os.path.relpath(path, submitted) for path in origin.ship)
    ship = tuple(dict.fromkeys([*earlier, *(path.absolute() for path in flags.ship)]))
    shipment = Shipment(root, private=DataDirectory.find(flags.data).path, ship=ship)
    for warning in shipment.warnings(()):
        note(warning)
    if not origin.is_local:
        origin = replace(origin, user=this_user(), folder=str(root), outputs=None)
    return shipment, origin.with_files(root, ship, shipment.withheld)
