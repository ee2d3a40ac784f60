"""`batchyard exec`: a command of the user's inside a task that runs."""

import signal
from contextlib import suppress
from pathlib import Path

from batchyard.cli.errors import FAILED, CommandError
from batchyard.cli.interactive import tty
from batchyard.cli.interactive.relay import Relay
from batchyard.cli.output.terminal import Terminal
from batchyard.cli.signals import Interrupted, Interrupts
from batchyard.cli.status import lookup
from batchyard.cli.status.next_steps import NextSteps
from batchyard.cli.status.summary import LAUNCH_STATUS
from batchyard.cli.status.watch import reconnecting_client
from batchyard.client.discovery import connect
from batchyard.client.errors import RefusedError


def execute(job_id: str, task_id: str | None, member: str | None, command: list[str], data: Path | None) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    with connect(data) as probe:
        job_id, task_id = lookup.resolve_one(probe, job_id, task_id)
        job_id, credentials = lookup.job(probe, job_id)["id"], probe.credentials
        task_id = lookup.running_task(probe, job_id, task_id, NextSteps(data).command(f"why {job_id}"))
    with Interrupts() as interrupts, suppress(Interrupted), reconnecting_client(credentials, terminal) as client:
        try:
            last = Relay(client, terminal, tty.own_settings()).run(job_id, task_id, command, member)
        except BrokenPipeError:
            if terminal.fault:
                raise CommandError(f"the output could not be written: {terminal.fault}") from None
            return 128 + signal.SIGPIPE
        except RefusedError as error:
            if error.code not in LAUNCH_STATUS:
                raise
            terminal.say(f"batchyard: {error}")
            return LAUNCH_STATUS[error.code]
        if last.hangup:
            terminal.say(last.hangup, "yellow")
            # A command that was cut short has not succeeded, whatever it says.
            return last.exit_code or 128 + signal.SIGHUP
        return FAILED if last.exit_code is None else last.exit_code
    return interrupts.status or FAILED
