"""`batchyard wait`."""

from batchyard.cli.errors import FAILED
from batchyard.cli.output.display import Display, note
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.status import lookup
from batchyard.cli.status.feeds import OutOfTime, time_limit
from batchyard.cli.status.reconnecting import patient_client
from batchyard.cli.status.verdicts import JobWatch, Result, TaskWatch, Verdict, Watch
from batchyard.client.http import Client

_SECONDS_BETWEEN_LOOKS = 0.5
# The second is that of timeout(1).
_STATUS = {Result.SUCCEEDED: 0, Result.TIMEOUT: 124}


def wait(
    probe: Client, display: Display, job_id: str, task_id: str | None, *, seconds: float | None, patient: bool
) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    watch: Watch | None = None
    try:
        with time_limit(seconds), patient_client(probe.credentials, terminal) as client:
            job_id = lookup.job(client, job_id)["id"]
            if task_id is None:
                watch = JobWatch(client, job_id, terminal.say, patient=patient)
            else:
                task_id = str(lookup.task(client, job_id, task_id)["id"])
                watch = TaskWatch(client, job_id, task_id, terminal.say, patient=patient)
            while (verdict := watch.look(_SECONDS_BETWEEN_LOOKS)) is None:
                terminal.progress(watch.tally())
    except OutOfTime:
        standing = f"Tasks of job {job_id}: {watch.tally()}." if watch else "The server has not answered."
        verdict = (watch and watch.tentative) or Verdict(Result.TIMEOUT, f"Gave up after {seconds:g} s. {standing}")
    finally:
        terminal.clear_progress()
    names = {"jobId": job_id} if task_id is None else {"jobId": job_id, "taskId": task_id}
    display.result(verdict.sentence, names | {"result": verdict.result, "reasons": verdict.reasons} | verdict.facts)
    if verdict.reasons and not display.is_json:
        note(verdict.reasons)
    return _STATUS.get(verdict.result, FAILED)
