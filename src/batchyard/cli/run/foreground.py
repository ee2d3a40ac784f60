"""Submits a job and stays with it: shows its output, ends it when it is stuck or interrupted, and sums it up."""

import time
from contextlib import suppress

from batchyard.cli import explanations, queries
from batchyard.cli.run.follower import Follower, present_position
from batchyard.cli.run.interrupts import Impatience, Interrupts
from batchyard.cli.run.submission import Submission
from batchyard.cli.run.summary import Outcome, counted, show_summary
from batchyard.cli.run.task_output import Output
from batchyard.cli.terminal import Terminal
from batchyard.client import events
from batchyard.client.errors import ClientError, ignoring
from batchyard.client.patient import PatientClient
from batchyard.model.events import Progress
from batchyard.model.explanations import JobExplanation
from batchyard.model.records import JobState
from batchyard.model.tasks import JobAction, TaskSpec

# Running tasks' output is polled, quickly at first for the sake of short jobs.
_SHORTEST_PAUSE = 0.02
_LONGEST_PAUSE = 0.25
_SECONDS_BEFORE_EXPLAINING = 3
_SECONDS_BETWEEN_QUESTIONS = 1


class ForegroundRun:
    def __init__(
        self, submission: Submission, client: PatientClient, terminal: Terminal, interrupts: Interrupts
    ) -> None:
        self._submission = submission
        self._client = client
        self._terminal = terminal
        self._interrupts = interrupts
        self._started = self._progress_time = self._busy_time = time.monotonic()
        self._terminated = False
        self._said_paused = False
        self._explained: set[str] = set()
        self._progress = Progress(state=JobState.ACTIVE)
        self._has_run = False
        self._next_question = 0.0

    def to_end(self, where: str) -> Outcome:
        submission = self._submission
        try:
            position = present_position(self._client)
            submission.add_pool()
            submission.add_job()
            tasks = counted(submission.plan.task_count, "task")
            self._terminal.say(f"Job {submission.job_id}: {tasks}, on {where}.", "dim")
            submission.add_tasks(lambda: self._interrupts.status)
            self._follow(position)
            outcome = Outcome.fetch(self._client, submission.plan)
            show_summary(outcome, time.monotonic() - self._started, self._client, self._terminal)
        except Impatience:
            self._leave()
            raise
        except Exception:
            self._abort()
            raise
        submission.delete_temporary_pool()
        return outcome

    def _follow(self, position: int) -> None:
        plan = self._submission.plan
        may_have_several = len(plan.tasks) > 1 or plan.job.job_manager_task is not None
        output = Output(self._client, plan.job.id, self._terminal, prefixed=may_have_several)
        plain_pool = self._submission.pool_id if self._submission.tasks_are_plain else None
        with Follower(self._client, plan.job.id, position, output, plain_pool) as follower:
            while True:
                self._heed_interrupt()
                for _ in follower.poll():
                    self._heed_interrupt()
                    # Copying the output of many short tasks can take longer than running them.
                    if time.monotonic() - self._progress_time > _LONGEST_PAUSE:
                        self._show(follower.progress)
                if follower.has_ended:
                    return
                self._show(follower.progress)
                self._look_for_obstacles()
                follower.wait(min(_SHORTEST_PAUSE + (time.monotonic() - self._started) / 20, _LONGEST_PAUSE))

    def _show(self, progress: Progress) -> None:
        self._progress_time = now = time.monotonic()
        if progress.running or _done(progress) != _done(self._progress):
            self._busy_time, self._has_run = now, True
        if progress != self._progress:
            self._progress, self._next_question = progress, 0
        if progress.active or progress.running or _done(progress):
            self._terminal.progress(_in_words(progress))

    def _look_for_obstacles(self) -> None:
        progress, now = self._progress, time.monotonic()
        if progress.running or self._terminated or progress.state not in (JobState.ACTIVE, JobState.DISABLED):
            return
        if not progress.active:
            # onAllTasksComplete leaves a disabled job alone.
            if progress.state == JobState.DISABLED:
                self._terminate("AllTasksComplete")
        elif now >= self._next_question and (progress.stuck or now - self._busy_time > _SECONDS_BEFORE_EXPLAINING):
            self._next_question = now + _SECONDS_BETWEEN_QUESTIONS
            self._end_if_stuck()

    def _heed_interrupt(self) -> None:
        if self._interrupts.status and not self._terminated:
            self._terminate("Interrupted")
            self._terminal.say("Terminating the job and waiting for its release. Ctrl-C stops the waiting.", "yellow")

    def _end_if_stuck(self) -> None:
        explanation = queries.job_explanation(self._client, self._submission.job_id)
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
        """A formula that adds no node, or a full disk, may mend itself; but the user should know meanwhile."""
        news = [task for task in explanation.waiting if task.code not in self._explained]
        if news and time.monotonic() - self._busy_time > _SECONDS_BEFORE_EXPLAINING:
            self._explained.update(task.code for task in news)
            self._terminal.say("Nothing is running. Waiting; Ctrl-C ends the job.", "yellow")
            self._terminal.say(explanations.describe(news))

    def _is_paused(self, explanation: JobExplanation) -> bool:
        """Whether another client holds the work up, and so can be expected to let it go on."""
        codes = {task.code for task in explanation.waiting}
        if "JobDisabled" in codes:
            return not any(map(_may_disable_its_job, self._submission.plan.typical_tasks))
        return "SchedulingDisabled" in codes or ("PoolEmpty" in codes and self._has_run)

    def _terminate(self, reason: str) -> None:
        self._submission.terminate_job(reason)
        self._terminated = True

    def _abort(self) -> None:
        """End the job after an error. Release needs the pool, so that goes last."""
        try:
            self._terminate("RunFailed")
            if self._submission.has_job:
                with ignoring("JobNotFound"):
                    for progress in events.progress(
                        self._client, self._submission.job_id, patience=self._client.seconds
                    ):
                        if progress.state == JobState.COMPLETED:
                            break
            self._submission.delete_temporary_pool()
        except ClientError:
            self._terminal.say(f"Job {self._submission.job_id} and its pool may remain on the server.", "yellow")

    def _leave(self) -> None:
        self._client.seconds = 0
        if not self._terminated:
            with suppress(ClientError):
                self._terminate("Interrupted")
        ending = "its release may not have finished" if self._terminated else "it could not be terminated"
        pool = self._submission.pool_id
        self._terminal.say(f"Stopped waiting for job {self._submission.job_id} on pool {pool}: {ending}.", "yellow")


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
