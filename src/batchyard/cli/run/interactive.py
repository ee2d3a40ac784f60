"""`run -i`: waits for the job's one task, gives it the user's terminal, and sees the job to its end."""

import time
from collections.abc import Callable

from batchyard.backoff import delays
from batchyard.cli.interactive.relay import Relay
from batchyard.cli.run.foreground import ForegroundRun
from batchyard.client import events
from batchyard.client.errors import RefusedError
from batchyard.model.replies.events import DELETED, Progress
from batchyard.model.replies.states import JobState
from batchyard.model.specs.terminals import TerminalSettings


class InteractiveRun(ForegroundRun):
    def attend(self, settings: TerminalSettings) -> bool:
        """Returns whether all of the output could be shown."""
        task_id = self._submission.plan.tasks[0].id
        self._wait(lambda progress: bool(progress.running))
        self._terminal.clear_progress()
        relay = Relay(self._client, self._terminal, settings)
        is_shown = True
        try:
            relay.run(self._job_id, task_id)
        except BrokenPipeError:
            self._terminate("Interrupted")
        except RefusedError as error:
            if error.code not in ("TaskNotRunning", "TerminalNotFound"):
                raise
            is_shown = False
        # Back in the queue, it would wait only to be refused a second try.
        if self._wait(lambda progress: bool(progress.active)):
            self._terminal.say("The task was interrupted, and its terminal is lost.", "red")
            self._terminate("Interrupted")
            self._wait(lambda _: False)
        # The task may have ended before it was reached, or its machine have gone before all was read.
        return is_shown or self.follow(prefixed=False, shown=relay.shown)

    def _wait(self, condition: Callable[[Progress], bool]) -> bool:
        """Returns False if the job ends first."""
        pauses = delays(0.02, 0.5)
        while (progress := next(events.progress(self._client, self._job_id))).state not in (
            JobState.COMPLETED,
            DELETED,
        ):
            if condition(progress):
                return True
            self._should_leave(progress)
            time.sleep(next(pauses))
        return False
