"""`batchyard exec`: a command of the user's inside a task that runs."""

import signal
from contextlib import suppress
from itertools import islice
from pathlib import Path

from batchyard.cli.errors import FAILED, CommandError, InputError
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
from batchyard.client.http import Client, route

_MOST_NAMED = 5


def execute(job_id: str, task_id: str | None, member: str | None, command: list[str], data: Path | None) -> int:
    """Returns the exit status."""
    terminal = Terminal()
    with connect(data) as probe:
        job_id, credentials = lookup.job(probe, job_id)["id"], probe.credentials
        task_id = _running_task(probe, job_id, data) if task_id is None else lookup.task(probe, job_id, task_id)["id"]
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


def _running_task(client: Client, job_id: str, data: Path | None) -> str:
    found = client.items(route("jobs", job_id, "tasks"), {"$filter": "state eq 'running'", "$select": "id"})
    ids: list[str] = [task["id"] for task in islice(found, _MOST_NAMED + 1)]
    if not ids:
        raise CommandError(f"no task of job {job_id} is running; `{NextSteps(data).command(f'why {job_id}')}` says why")
    if len(ids) > 1:
        named = ", ".join(ids[:_MOST_NAMED]) + ", ..." * (len(ids) > _MOST_NAMED)
        raise InputError(f"several tasks of job {job_id} are running, so name one: {named}")
    return ids[0]
