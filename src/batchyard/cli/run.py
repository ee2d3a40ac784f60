"""Runs a plan to its end, on the running server or on one of its own."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from batchyard.cli import why
from batchyard.cli.cautions import cautions
from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.interrupts import Impatience, Interrupts
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.output import Output
from batchyard.cli.submission import Submission
from batchyard.cli.summary import Outcome, counted, show_summary
from batchyard.cli.terminal import Terminal
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.discovery import connect
from batchyard.client.errors import ClientError, NoServerError, ignoring
from batchyard.client.http import route
from batchyard.client.patient import PatientClient
from batchyard.model.explanations import JobExplanation
from batchyard.model.records import JobState
from batchyard.model.tasks import JobAction, TaskSpec

_SECONDS_TO_WAIT_FOR_A_SERVER = 120
# Polls start quick for the sake of short jobs, and slow down as a job goes on.
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25
_SECONDS_BEFORE_EXPLAINING_A_WAIT = 3
# The statuses that a shell gives.
_LAUNCH_STATUS = {"CommandProgramNotFound": 127, "CommandLaunchFailed": 126}


def run_plan(plan: Plan, data: Path | None, *, is_command: bool) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    outcome = None

    def report_outage(cause: str) -> None:
        terminal.say(f"Waiting up to {_SECONDS_TO_WAIT_FOR_A_SERVER} s for the server: {cause}", "yellow")

    with Interrupts() as interrupts, suppress(Impatience), ExitStack() as stack:
        stack.callback(terminal.clear_progress)
        try:
            with connect(data) as probe:
                credentials, is_temporary = probe.credentials, False
        except NoServerError:
            credentials, is_temporary = stack.enter_context(_temporary_server()), True
        for caution in cautions(plan, server_is_temporary=is_temporary):
            terminal.say(caution, "yellow")
        where = "a temporary server" if is_temporary else credentials.endpoint
        client = stack.enter_context(PatientClient(credentials, _SECONDS_TO_WAIT_FOR_A_SERVER, report_outage))
        outcome = _Run(plan, client, terminal, interrupts).to_end(where)

    if terminal.fault:
        terminal.say(f"Some of the output could not be written: {terminal.fault}", "red")
    if interrupts.status or outcome is None:
        return interrupts.status or FAILED
    if is_command and outcome.failed_tasks:
        info = outcome.failed_tasks[0]["executionInfo"]
        return info.get("exitCode") or _LAUNCH_STATUS.get(info["failureInfo"]["code"], FAILED)
    return 0 if outcome.is_success and not terminal.fault else FAILED


@contextmanager
def _temporary_server() -> Iterator[Credentials]:
    from batchyard.server import ServerError, ServerOptions, embedded_server

    with tempfile.TemporaryDirectory(prefix="batchyard-", ignore_cleanup_errors=True) as directory:
        try:
            with embedded_server(ServerOptions(data=DataDirectory(Path(directory)), port=0)) as credentials:
                yield credentials
        except ServerError as error:
            raise CommandError(str(error)) from None


class _Run:
    def __init__(self, plan: Plan, client: PatientClient, terminal: Terminal, interrupts: Interrupts) -> None:
        self._plan = plan
        self._job_id = plan.job.id
        self._client = client
        self._terminal = terminal
        self._interrupts = interrupts
        self._submission = Submission(client, plan)
        may_have_several = len(plan.tasks) > 1 or plan.job.job_manager_task is not None
        self._output = Output(client, plan.job.id, terminal, prefixed=may_have_several)
        self._started = self._progress_time = self._busy_time = time.monotonic()
        self._terminated = False
        self._has_run = False
        self._said_paused = False
        self._explained: set[str] = set()
        self._completed = 0

    def to_end(self, where: str) -> Outcome:
        self._submission.check()
        try:
            self._submit(where)
            self._follow()
            outcome = Outcome.fetch(self._client, self._plan)
            show_summary(outcome, time.monotonic() - self._started, self._client, self._terminal)
        except Impatience:
            self._leave()
            raise
        except Exception:
            self._abort()
            raise
        self._submission.delete_temporary_pool()
        return outcome

    def _submit(self, where: str) -> None:
        if not self._submission.add_pool() and self._plan.pool and not self._plan.pool_is_temporary:
            self._terminal.say(f"Pool {self._plan.pool.id} exists already, and is used as it is.")
        self._submission.add_job()
        self._terminal.say(f"Job {self._job_id}: {counted(self._plan.task_count, 'task')}, on {where}.", "dim")
        self._submission.add_tasks(lambda: self._interrupts.status)

    def _follow(self) -> None:
        while True:
            self._heed_interrupt()
            # The state is read first, so that the last poll comes after the last task.
            state = self._job_state()
            for _ in self._output.poll():
                self._heed_interrupt()
                # Copying the output of many short tasks can take longer than running them.
                if time.monotonic() - self._progress_time > _LONGEST_PAUSE:
                    self._show_progress(state)
            if state is JobState.COMPLETED:
                return
            counts = self._show_progress(state)
            self._has_run |= bool(counts["running"] or counts["completed"])
            if counts["running"] or counts["completed"] != self._completed:
                self._busy_time, self._completed = time.monotonic(), counts["completed"]
            if state in (JobState.ACTIVE, JobState.DISABLED) and counts["active"] and not counts["running"]:
                self._end_if_stuck()
            elif state is JobState.DISABLED and not counts["active"]:
                # onAllTasksComplete leaves a disabled job alone.
                self._terminate("AllTasksComplete")
            self._pause()

    def _show_progress(self, state: JobState) -> dict[str, int]:
        counts = why.task_counts(self._client, self._job_id)
        self._terminal.progress(_progress(state, counts))
        self._progress_time = time.monotonic()
        return counts

    def _job_state(self) -> JobState:
        return JobState(self._client.get(route("jobs", self._job_id), {"$select": "state"})["state"])

    def _pause(self) -> None:
        time.sleep(min(_SHORTEST_PAUSE + (time.monotonic() - self._started) / 20, _LONGEST_PAUSE))

    def _heed_interrupt(self) -> None:
        if self._interrupts.status and not self._terminated:
            self._terminate("Interrupted")
            self._terminal.say("Terminating the job and waiting for its release. Ctrl-C stops the waiting.", "yellow")

    def _end_if_stuck(self) -> None:
        explanation = why.ask_about_job(self._client, self._job_id)
        if not explanation.stuck:
            self._explain_long_wait(explanation)
        elif self._is_paused(explanation):
            if not self._said_paused:
                self._terminal.say("Someone has paused the job or its pool. Waiting; Ctrl-C ends the job.", "yellow")
                self._terminal.say(why.describe(explanation.waiting))
            self._said_paused = True
        else:
            self._terminal.say("The remaining tasks can never run:", "red")
            self._terminal.say(why.describe(explanation.waiting))
            self._terminate("Stuck")

    def _explain_long_wait(self, explanation: JobExplanation) -> None:
        """A formula that adds no node, or a full disk, may mend itself; but the user should know meanwhile."""
        news = [task for task in explanation.waiting if task.code not in self._explained]
        if news and time.monotonic() - self._busy_time > _SECONDS_BEFORE_EXPLAINING_A_WAIT:
            self._explained.update(task.code for task in news)
            self._terminal.say("Nothing is running. Waiting; Ctrl-C ends the job.", "yellow")
            self._terminal.say(why.describe(news))

    def _is_paused(self, explanation: JobExplanation) -> bool:
        """Whether another client holds the work up, and so can be expected to let it go on."""
        codes = {task.code for task in explanation.waiting}
        if "JobDisabled" in codes:
            return not any(map(_may_disable_its_job, self._plan.tasks))
        return "SchedulingDisabled" in codes or ("PoolEmpty" in codes and self._has_run)

    def _terminate(self, reason: str) -> None:
        self._submission.terminate_job(reason)
        self._terminated = True

    def _abort(self) -> None:
        """End the job after an error. Release needs the pool, so that goes last."""
        try:
            self._terminate("RunFailed")
            with ignoring("JobNotFound"):
                while self._submission.has_job and self._job_state() is not JobState.COMPLETED:
                    self._pause()
            self._submission.delete_temporary_pool()
        except ClientError:
            self._terminal.say(f"Job {self._job_id} and its pool may remain on the server.", "yellow")

    def _leave(self) -> None:
        self._client.seconds = 0
        if not self._terminated:
            with suppress(ClientError):
                self._terminate("Interrupted")
        ending = "its release may not have finished" if self._terminated else "it could not be terminated"
        pool = self._submission.pool_id
        self._terminal.say(f"Stopped waiting for job {self._job_id} on pool {pool}: {ending}.", "yellow")


def _may_disable_its_job(task: TaskSpec) -> bool:
    options = task.exit_conditions.all_options().values() if task.exit_conditions else ()
    return any(option.job_action is JobAction.DISABLE for option in options)


def _progress(state: JobState, counts: dict[str, int]) -> str:
    total = counts["active"] + counts["running"] + counts["completed"]
    parts = [f"{counts['completed']}/{total} done"]
    labels = {"failed": "failed", "running": "running", "active": "waiting"}
    parts += [f"{counts[name]} {label}" for name, label in labels.items() if counts[name]]
    if state is not JobState.ACTIVE:
        parts.append(f"job {state}")
    return ", ".join(parts)
