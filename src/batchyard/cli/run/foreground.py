"""Stays with a job, and shows its output and progress. `run` also ends its job when that is stuck or interrupted."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import closing

from batchyard.cli.follow.follower import Follower
from batchyard.cli.follow.node_files import LogOptions
from batchyard.cli.follow.printer import Printer
from batchyard.cli.follow.writers import WriterFactory
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.run.submission import Submission
from batchyard.cli.signals import Interrupted, Interrupts
from batchyard.cli.status import explanations, queries
from batchyard.cli.status.stacks import SilenceWatch
from batchyard.cli.status.watch import JobWatch, WaitStatus
from batchyard.client.http import Client
from batchyard.model.replies.events import Progress
from batchyard.model.replies.explanations import JobExplanation
from batchyard.model.replies.states import JobState
from batchyard.model.specs.tasks import JobAction, TaskSpec

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BEFORE_EXPLAINING = 3
_SECONDS_BETWEEN_QUESTIONS = 1
# The reasons to wait that another client has brought about, and can be expected to lift.
_PAUSES = {"SchedulingDisabled", "Paused"}


class _Foreground(ABC):
    def __init__(self, client: Client, job_id: str, terminal: Terminal) -> None:
        self._client = client
        self._job_id = job_id
        self._terminal = terminal

    def follow(self, *, prefixed: bool, shown: Mapping[int, int] | None = None) -> bool:
        """Returns whether all of the output could be shown."""
        writers = WriterFactory(self._terminal, named=prefixed, is_raw=True)
        printer = Printer(self._client, self._job_id, writers, LogOptions(follow=True), shown)
        silence = SilenceWatch(self._client, self._job_id, lambda words: self._terminal.say(words, "yellow"))
        with closing(printer), Follower(self._client, self._job_id, printer) as follower:
            last_shown = time.monotonic()
            while True:
                self._handle_signals()
                for _ in follower.poll():
                    self._handle_signals()
                    # Copying the output of many short tasks can take longer than running them.
                    if time.monotonic() - last_shown > _SECONDS_BETWEEN_LOOKS:
                        self._show(follower.progress)
                        last_shown = time.monotonic()
                if follower.has_ended:
                    break
                self._show(follower.progress)
                if self._should_leave(follower.progress):
                    for _ in follower.finish():
                        self._handle_signals()
                    break
                if follower.progress.running:
                    silence.look()
                follower.wait(_SECONDS_BETWEEN_LOOKS)
        return not printer.has_losses

    @abstractmethod
    def _handle_signals(self) -> None: ...

    @abstractmethod
    def _should_leave(self, progress: Progress) -> bool:
        """Look at how the job stands. True if it is no use to wait for its end."""

    def _show(self, progress: Progress) -> None:
        if progress.active or progress.running or _done(progress):
            self._terminal.progress(_in_words(progress))


class Attachment(_Foreground):
    """Never changes the job, so one that is stuck can still go on when its cause is mended."""

    def __init__(self, client: Client, job_id: str, terminal: Terminal) -> None:
        super().__init__(client, job_id, terminal)
        self._watch = JobWatch(client, job_id, terminal.say)
        self._next_look = 0.0

    def _handle_signals(self) -> None:
        """Any signal ends the command where it is."""

    def _should_leave(self, progress: Progress) -> bool:
        if progress.running or time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
        # A final result means that the job has ended or is gone, which the follower finds out for itself.
        if (result := self._watch.look(0)) is None or result.is_final:
            return False
        if result.status is WaitStatus.STUCK:
            self._terminal.say("The remaining tasks cannot run as things stand:", "red")
            self._terminal.say(result.reasons)
        return True


class ForegroundRun(_Foreground):
    def __init__(
        self, client: Client, job_id: str, terminal: Terminal, submission: Submission, interrupts: Interrupts
    ) -> None:
        super().__init__(client, job_id, terminal)
        self._submission = submission
        self._interrupts = interrupts
        self._terminated = False
        self._said_paused = False
        self._explained: set[str] = set()
        self._progress = Progress(state=JobState.ACTIVE)
        self._has_run = False
        self._busy_time = time.monotonic()
        self._next_question = 0.0

    def _handle_signals(self) -> None:
        # Python drops an exception that a signal raises inside a finalizer, and a terminal hangs up only once.
        if self._interrupts.has_hung_up and not self._interrupts.stop:
            raise Interrupted
        if self._interrupts.stop and not self._terminated:
            self._terminal.say("Terminating the job, and waiting for its tasks to stop. Ctrl-C kills them.", "yellow")
            self._terminate("Interrupted")

    def _should_leave(self, progress: Progress) -> bool:
        """A job that cannot go on is terminated, and then followed through its release."""
        if progress.running or _done(progress) != _done(self._progress):
            self._busy_time, self._has_run = time.monotonic(), True
        if progress != self._progress:
            self._progress, self._next_question = progress, 0
        if not (progress.running or self._terminated) and progress.state in (JobState.ACTIVE, JobState.DISABLED):
            self._check_if_blocked()
        return False

    def _check_if_blocked(self) -> None:
        progress, now = self._progress, time.monotonic()
        if not progress.active:
            # onAllTasksComplete leaves a disabled job alone.
            if progress.state == JobState.DISABLED:
                self._terminate("AllTasksComplete")
        elif now >= self._next_question and (progress.stuck or now - self._busy_time > _SECONDS_BEFORE_EXPLAINING):
            self._next_question = now + _SECONDS_BETWEEN_QUESTIONS
            self._end_if_stuck()

    def _end_if_stuck(self) -> None:
        explanation = queries.job_explanation(self._client, self._job_id)
        if not explanation.stuck:
            self._explain_long_wait(explanation)
        elif self._is_paused(explanation):
            if not self._said_paused:
                self._terminal.say("Someone has paused the job or its pool. Waiting; Ctrl-C ends the job.", "yellow")
                self._terminal.say(explanations.describe(explanation.waiting))
            self._said_paused = True
        else:
            self._terminal.say("The remaining tasks can never run:", "red")
            self._terminal.say(explanations.describe(explanation.waiting, commands=False))
            self._terminate("Stuck")

    def _explain_long_wait(self, explanation: JobExplanation) -> None:
        """Other jobs in the queue, or a full disk, may be gone later; but the user should know meanwhile."""
        unexplained = [task for task in explanation.waiting if task.code not in self._explained]
        if unexplained and time.monotonic() - self._busy_time > _SECONDS_BEFORE_EXPLAINING:
            self._explained.update(task.code for task in unexplained)
            self._terminal.say("None of the job's tasks is running. Waiting; Ctrl-C ends the job.", "yellow")
            self._terminal.say(explanations.describe(unexplained))

    def _is_paused(self, explanation: JobExplanation) -> bool:
        codes = {task.code for task in explanation.waiting}
        if "JobDisabled" in codes:
            return not any(map(_may_disable_its_job, self._submission.plan.typical_tasks))
        return bool(codes & _PAUSES) or ("PoolEmpty" in codes and self._has_run)

    def _terminate(self, reason: str) -> None:
        self._submission.terminate_job(reason)
        self._terminated = True


def _may_disable_its_job(task: TaskSpec) -> bool:
    options = task.exit_conditions.all_options().values() if task.exit_conditions else ()
    return any(option.job_action is JobAction.DISABLE for option in options)


def _done(progress: Progress) -> int:
    return progress.succeeded + progress.failed


def _in_words(progress: Progress) -> str:
    parts = [f"{_done(progress)}/{_done(progress) + progress.active + progress.running} done"]
    counts = {"failed": progress.failed, "running": progress.running, "waiting": progress.active}
    parts += [f"{number} {label}" for label, number in counts.items() if number]
    if progress.state != JobState.ACTIVE:
        parts.append(f"job {progress.state}")
    return ", ".join(parts)
