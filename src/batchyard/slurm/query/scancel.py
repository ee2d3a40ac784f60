"""`scancel`: ends jobs, or sends them a signal."""

import os
import signal
import time
from collections.abc import Iterator
from itertools import groupby

from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.client.light import connect
from batchyard.model.layout import PYTHON_TOOL
from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.query import selection
from batchyard.slurm.query.arguments import CLUSTERS, Arguments, Option, refused
from batchyard.slurm.query.jobs import Job, read_states

OPTIONS = (
    Option("s", "signal=SIGNAL", "Send this to the tasks of `srun`, instead of cancelling."),
    Option("b", "batch", "Send the signal only to the script."),
    Option("f", "full", "Send the signal to the script and to the tasks."),
    Option("u", "user=USERS", "Only the jobs of these users."),
    Option("", "me", "Only your own jobs."),
    Option("n", "name=NAMES", "Only jobs with these names."),
    Option("", "jobname=NAMES", "The same as --name."),
    Option("p", "partition=POOLS", "Only jobs in these pools."),
    Option("t", "state=STATES", "Only jobs in these states."),
    Option("w", "nodelist=HOSTS", "Only jobs on these machines."),
    Option("A", "account=NAMES", "Only jobs that named these accounts."),
    Option("q", "qos=NAMES", "Only jobs that named these qualities of service."),
    Option("", "wckey=NAMES", "Only jobs that named these keys."),
    Option("Q", "quiet", "Say nothing of jobs that are unknown or have ended."),
    Option("v", "verbose", "Say what is done to each job."),
    Option("H", "hurry", "Accepted."),
    Option("", "ctld", "Accepted."),
    CLUSTERS,
    refused("i", "interactive", "Give `squeue` the same filters to see what would be cancelled."),
)

_HAS_ENDED = ("JobCompleted", "JobBeingTerminated", "JobBeingDeleted", "JobNotFound", "TaskCompleted")
_DELIVERY = (PYTHON_TOOL, "batchyard.slurm.wrapper.signals")
_SECONDS_TO_DELIVER = 30
_PAUSE = 0.05


def main(arguments: list[str]) -> int:
    given = Arguments("scancel [OPTIONS] [JOB[_INDEX]...]", OPTIONS, arguments)
    ids, filters = selection.read_ids(given.words), selection.Filters(given)
    states = read_states(given.items("state"))
    number = _signal_number(given.value("signal")) if "signal" in given else None
    if not (ids or filters or states):
        raise SlurmError("No job identification provided")
    if step := next((each for each in ids if each.step), None):
        raise SlurmError(f"{step.text} names a step, which cannot be reached alone. Signal the job, or its `srun`")
    with connect() as client:
        jobs = _named(client, given, ids) if ids else _filtered(client, filters)
        jobs = [
            job for job in filters.apply(client, jobs) if not job.is_finished and (not states or job.state in states)
        ]
        is_cancelling = number is None or (number == signal.SIGKILL and "batch" not in given)
        if "AZ_BATCH_JOB_ID" in os.environ:
            # A job that cancels itself may still have elements of its array to reach.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        status = 0
        for same in _in_safe_order(jobs):
            try:
                if is_cancelling:
                    _cancel(client, given, same, is_at_once=number is not None)
                else:
                    _signal(client, given, same, number or 0)
            except (RefusedError, SlurmError) as error:
                say("scancel", f"error: Kill job error on job id {same[0].parent}: {error}")
                status = 1
    return status


def _signal_number(text: str) -> int:
    if text.isdecimal() and len(text) < 3 and 0 < int(text) < signal.NSIG:
        return int(text)
    try:
        return signal.Signals["SIG" + text.upper().removeprefix("SIG")]
    except KeyError:
        raise SlurmError(f"Unknown job signal: {text}") from None


def _named(client: Client, given: Arguments, ids: list[selection.JobId]) -> list[Job]:
    """As under Slurm, a job that is gone is no error: a tool that cleans up cancels all that it has submitted."""
    found = selection.named(client, ids)
    for each, jobs in found.items():
        if "quiet" not in given and (not jobs or ("verbose" in given and all(job.is_finished for job in jobs))):
            problem = "Job/step already completing or completed" if jobs else "Invalid job id specified"
            if not jobs and not each.job.isdecimal():
                problem += f". For jobs of that name, give --name={each.text}"
            say("scancel", f"error: Kill job error on job id {each.text}: {problem}")
    return selection.merged(found)


def _filtered(client: Client, filters: selection.Filters) -> list[Job]:
    """A script that clears "its" jobs knows nothing of those of `batchyard run`, so those must be named."""
    query = filters.query | {"tasks": "unfinished"} | ({} if filters.users else {"mine": "true"})
    return [job for job in selection.listed(client, query) if job.is_numbered]


def _in_safe_order(jobs: list[Job]) -> Iterator[list[Job]]:
    """By job, and the latest first, so that none starts in the room that another has just left. Our own is last."""
    own = os.environ.get("AZ_BATCH_JOB_ID")
    ordered = sorted(jobs, key=lambda job: (job.parent != own, job.position, job.parent), reverse=True)
    return (list(same) for _, same in groupby(ordered, lambda job: job.parent))


def _cancel(client: Client, given: Arguments, same: list[Job], *, is_at_once: bool) -> None:
    first, counts = same[0], same[0].listed["taskCounts"]
    if not first.is_array or len(same) >= counts["active"] + counts["running"]:
        _tell(given, f"Terminating job {first.parent}")
        with ignoring(*_HAS_ENDED):
            client.call("POST", route("jobs", first.parent, "terminate"), body={"terminateReason": "Cancelled"})
        if is_at_once:
            with ignoring(*_HAS_ENDED):
                client.call("POST", OWN_ROUTES + route("jobs", first.parent, "kill"))
        return
    for job in same:
        _tell(given, f"Terminating job {job.id}")
        task = route("jobs", job.parent, "tasks", job.tasks[0]["id"])
        with ignoring(*_HAS_ENDED):
            client.call("POST", f"{task}/terminate", {"wait": "false"})
            if is_at_once:
                client.call("POST", f"{OWN_ROUTES}{task}/kill")


def _signal(client: Client, given: Arguments, same: list[Job], number: int) -> None:
    running = [job for job in same if job.state in ("RUNNING", "COMPLETING")]
    if not running and given.words:
        raise SlurmError("Job is pending execution")
    for job in running:
        if job.record is None:
            raise SlurmError("only your own jobs of `sbatch` take signals. Others have `batchyard exec`")
        _tell(given, f"Signal {number} to job {job.id}")
        target = "full" if "full" in given else "batch" if "batch" in given else "steps"
        with ignoring("TaskNotRunning", *_HAS_ENDED):
            _run_inside(client, job, [*_DELIVERY, str(int(number)), target])


def _run_inside(client: Client, job: Job, command: list[str]) -> None:
    opening = {"id": os.urandom(16).hex(), "command": command}
    path = OWN_ROUTES + route("jobs", job.parent, "tasks", job.tasks[0]["id"], "terminals")
    deadline = time.monotonic() + _SECONDS_TO_DELIVER
    while True:
        with ignoring("TaskHasNoProcess"):
            machine = client.call("POST", path, body=opening)["machine"]
            break
        _go_on_until(deadline)
    path = OWN_ROUTES + route("machines", machine, "terminals", str(opening["id"]))
    while not (last := client.get(path, {"stdout": "0", "stderr": "0"})).get("hasEnded"):
        _go_on_until(deadline)
    client.call("DELETE", path)
    # A signal that ends the job takes its messenger along.
    if last.get("exitCode") and last["exitCode"] < 128 and not last.get("hangup"):
        from base64 import b64decode

        raise SlurmError(f"the signal was not delivered: {b64decode(last.get('stderr', '')).decode(errors='replace')}")


def _go_on_until(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise SlurmError(f"the job has not taken the signal within {_SECONDS_TO_DELIVER} seconds")
    time.sleep(_PAUSE)


def _tell(given: Arguments, text: str) -> None:
    if "verbose" in given:
        say("scancel", text)
