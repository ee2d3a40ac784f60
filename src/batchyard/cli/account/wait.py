"""`batchyard wait`."""

from batchyard.cli.errors import FAILED
from batchyard.cli.output.display import Display, note
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.signals import TimeLimitExceeded, time_limit
from batchyard.cli.status import lookup
from batchyard.cli.status.watch import JobWatch, TaskWatch, WaitResult, WaitStatus, Watch, reconnecting_client
from batchyard.client.http import Client

_SECONDS_BETWEEN_LOOKS = 0.5
# The second is that of timeout(1).
_STATUS = {WaitStatus.SUCCEEDED: 0, WaitStatus.TIMEOUT: 124}


def wait(
    probe: Client, display: Display, job_id: str, task_id: str | None, *, seconds: float | None, patient: bool
) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    watch: Watch | None = None
    try:
        with time_limit(seconds), reconnecting_client(probe.credentials, terminal) as client:
            job_id = lookup.job(client, job_id)["id"]
            if task_id is None:
                watch = JobWatch(client, job_id, terminal.say, patient=patient)
            else:
                task_id = str(lookup.task(client, job_id, task_id)["id"])
                watch = TaskWatch(client, job_id, task_id, terminal.say, patient=patient)
            while (result := watch.look(_SECONDS_BETWEEN_LOOKS)) is None:
                terminal.progress(watch.tally())
    except TimeLimitExceeded:
        standing = f"Tasks of job {job_id}: {watch.tally()}." if watch else "The server has not answered."
        result = (watch and watch.tentative) or WaitResult(
            WaitStatus.TIMEOUT, f"Gave up after {seconds:g} s. {standing}"
        )
    finally:
        terminal.clear_progress()
    names = {"jobId": job_id} if task_id is None else {"jobId": job_id, "taskId": task_id}
    display.result(result.sentence, names | {"result": result.status, "reasons": result.reasons} | result.facts)
    if result.reasons and not display.is_json:
        note(result.reasons)
    return _STATUS.get(result.status, FAILED)
