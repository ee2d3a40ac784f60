"""`srun` outside a job: makes one whose script is the same `srun`, and attends to it as `batchyard run -i` does."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from batchyard.backoff import delays
from batchyard.cli.interactive import tty
from batchyard.cli.interactive.relay import Relay
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.run.foreground import Attachment
from batchyard.cli.signals import Interrupted, Interrupts, TimeLimitExceeded, time_limit
from batchyard.cli.status.watch import reconnecting_client
from batchyard.client.errors import ClientError, RefusedError
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.client.light import connect
from batchyard.model.specs.terminals import TerminalSettings
from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.options.parser import Given
from batchyard.slurm.record import BATCH_TASK
from batchyard.slurm.submit.script import Script
from batchyard.slurm.submit.submission import submit

_SCRIPT = b'#!/bin/sh\nexec srun "$@"\n'
# These are for the step. The job's own streams are the caller's.
_OF_THE_STEP = ("input", "output", "error", "open-mode")
_SECONDS_BEFORE_EXPLAINING = 1
_SECONDS_TO_CANCEL = 5


def run_as_job(given: Given, command: list[str], arguments: list[str]) -> int:
    for name in ("nodelist", "exclude", "relative"):
        if name in given:
            raise SlurmError(f"--{name} works only inside a job. Put the machines in a pool, and use --partition")
    settings = tty.own_settings() if "pty" in given else TerminalSettings()
    options = {name: value for name, value in given.items() if name not in _OF_THE_STEP}
    script = Script(_SCRIPT, _inner_arguments(given, command, arguments), name=os.path.basename(command[0]))
    # In the background of a terminal, the input then ends instead of stopping us.
    if settings.window is None:
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)
    terminal = Terminal()
    with (
        Interrupts() as interrupts,
        suppress(Interrupted),
        connect(resume=True) as light,
        reconnecting_client(light.credentials, terminal) as client,
    ):
        with interrupts.deferring_stop(), interrupts.deferring_hangup():
            job_id = submit(light, options, script, attached=True, terminal=msgspec.to_builtins(settings))
        job = _Job(client, job_id, terminal)
        try:
            if not interrupts.status:
                return job.attend(settings, is_quiet="quiet" in given)
        except BrokenPipeError:
            if terminal.fault:
                raise SlurmError(f"the output could not be written: {terminal.fault}") from None
            return 128 + signal.SIGPIPE
        finally:
            job.cancel()
    return interrupts.status or 1


def _inner_arguments(given: Given, command: list[str], arguments: list[str]) -> list[str]:
    """The job starts in --chdir, so the step must not go there again."""
    if "chdir" not in given:
        return arguments
    options = arguments[: -len(command)]
    return [*(options[:-1] if options[-1] == "--" else options), "--chdir=.", "--", *command]


class _Job:
    def __init__(self, client: Client, job_id: str, terminal: Terminal) -> None:
        self._client = client
        self._id = job_id
        self._terminal = terminal
        self._has_ended = False

    def attend(self, settings: TerminalSettings, *, is_quiet: bool) -> int:
        """Returns the exit status."""
        self._await_start(is_quiet=is_quiet)
        relay, is_shown = Relay(self._client, self._terminal, settings), False
        try:
            relay.run(self._id, BATCH_TASK)
            is_shown = True
        except RefusedError as error:
            if error.code not in ("TaskNotRunning", "TerminalNotFound"):
                raise
        task = self._wait(lambda task: task["state"] in ("active", "completed"))
        if task["state"] == "active":
            raise SlurmError(f"job {self._id} was {'cancelled' if self._has_ended else 'interrupted'}")
        self._has_ended = True
        # A short task may have ended before it was reached.
        is_whole = is_shown or Attachment(self._client, self._id, self._terminal).follow(
            prefixed=False, shown=relay.shown
        )
        self._terminal.clear_progress()
        failure = task["failure"]
        if failure and failure["code"] not in ("FailureExitCode", "GangMemberFailed"):
            say("srun", f"error: job {self._id}: {failure['message']}")
        return task["exitCode"] or int(bool(failure) or not is_whole)

    def cancel(self) -> None:
        """One try is enough for a job that runs, as it ends with its terminal's lease."""
        if not self._has_ended:
            with suppress(ClientError, TimeLimitExceeded), time_limit(_SECONDS_TO_CANCEL):
                self._client.request("POST", route("jobs", self._id, "terminate"))

    def _await_start(self, *, is_quiet: bool) -> None:
        def has_started(task: dict[str, Any]) -> bool:
            return task["state"] in ("running", "completed")

        deadline = time.monotonic() + _SECONDS_BEFORE_EXPLAINING
        task = self._wait(lambda task: has_started(task) or (not is_quiet and time.monotonic() > deadline))
        if not (has_started(task) or self._has_ended):
            say("srun", f"job {self._id} queued and waiting for resources")
            if has_started(self._wait(has_started)):
                say("srun", f"job {self._id} has been allocated resources")

    def _wait(self, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        """The task, once it meets the condition or its job has ended."""
        pauses = delays(0.02, 0.5)
        while True:
            if (job := next(self._client.items(f"{OWN_ROUTES}/queue", {"ids": self._id}), None)) is None:
                raise SlurmError(f"job {self._id} was deleted")
            task: dict[str, Any] = job["tasks"][0]
            self._has_ended = job["state"] == "completed"
            if self._has_ended or condition(task):
                return task
            time.sleep(next(pauses))
