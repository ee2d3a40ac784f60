"""The commands that follow work as it goes on, and say why it does not."""

import sys
from pathlib import Path

import click

from batchyard.cli.commands.arguments import completing, naming, session
from batchyard.cli.commands.parameters import Bounded, data_option, flag, json_option
from batchyard.cli.errors import InputError, printable
from batchyard.cli.options import parse_timeout


@click.command()
@naming("job", required=False)
@naming("task", required=False)
@flag("--follow", "-f", help="Go on until the work is over.")
@click.option("--tail", "-n", type=Bounded(0, 10**9), metavar="N", help="Start with each file's last N lines.")
@click.option("--try", "try_number", type=Bounded(1, 10**9), metavar="N", help="Show try N instead of the latest.")
@flag("--preparation", help="Show the job's preparation task instead.")
@flag("--release", help="Show the job's release task instead.")
@click.option("--start-task", shell_complete=completing("pool"), metavar="POOL", help="Show this pool's start task.")
@click.option("--node", metavar="NODE", help="Show only what ran on this node.")
@flag("--json", "as_json", help="Print a JSON object for each line.")
@data_option
def logs(
    job: str | None,
    task: str | None,
    follow: bool,
    tail: int | None,
    try_number: int | None,
    preparation: bool,
    release: bool,
    start_task: str | None,
    node: str | None,
    as_json: bool,
    data: Path | None,
) -> None:
    """Show the output of a job or a task.

    Standard output goes to standard output, and standard error to standard error.
    """
    from batchyard.cli.follow.logs import LogsCommand
    from batchyard.cli.follow.node_files import LogOptions
    from batchyard.cli.status import lookup
    from batchyard.model.replies.logs import Step

    if (job is None) == (start_task is None):
        raise InputError("name a job (batchyard logs JOB [TASK]) or a pool (batchyard logs --start-task POOL)")
    if sum((task is not None, preparation, release, start_task is not None)) > 1:
        raise InputError("give only one of a task, --preparation, --release and --start-task")
    if start_task is not None and try_number is not None:
        raise InputError("only the latest try of a start task is kept, so --try cannot go with --start-task")
    with session(data, as_json) as (client, _):
        output = LogsCommand(
            client, LogOptions(follow=follow, as_json=as_json, tail=tail, node_id=node, try_number=try_number)
        )
        if job is None:
            status = output.of_start_task(str(start_task))
        elif preparation or release:
            status = output.of_step(job, Step.RELEASE if release else Step.PREPARATION)
        else:
            job, task = lookup.resolve_one(client, job, task)
            status = output.of_job(job) if task is None else output.of_task(job, task)
    sys.exit(status)


@click.command()
@naming("job")
@naming("task", required=False)
@click.option("--timeout", metavar="TIME", help="Give up with status 124 after so long, such as 90, 10m or 2h.")
@flag("--patient", help="Keep waiting for work that is stuck, as someone will mend it.")
@json_option
@data_option
def wait(job: str, task: str | None, timeout: str | None, patient: bool, as_json: bool, data: Path | None) -> None:
    """Wait until a job or a task is over.

    Exits with 0 only if it succeeded. If it can never finish, says why and exits with 1.
    """
    from batchyard.cli.account.wait import wait
    from batchyard.cli.status import lookup

    seconds = None if timeout is None else parse_timeout(timeout)
    with session(data, as_json) as (client, display):
        job, task = lookup.resolve_one(client, job, task)
        status = wait(client, display, job, task, seconds=seconds, patient=patient)
    sys.exit(status)


@click.command()
@naming("job")
@naming("task", required=False)
@click.option(
    "--try",
    "try_number",
    type=Bounded(1, 10**9),
    metavar="N",
    help="Say how try N ended, with a gang's barriers.",
)
@json_option
@data_option
def why(job: str, task: str | None, try_number: int | None, as_json: bool, data: Path | None) -> None:
    """Say why a job or a task waits or why it failed, and what to do about it."""
    from batchyard.cli.status import lookup
    from batchyard.cli.status.explanations import report
    from batchyard.client.discovery import connect

    with connect(data) as client:
        job, task = lookup.resolve_one(client, job, task)
        print(printable(report(client, job, task, try_number, as_json=as_json)), flush=True)


@click.command()
@naming("job")
@naming("task", required=False)
@json_option
@data_option
def stacks(job: str, task: str | None, as_json: bool, data: Path | None) -> None:
    """Show where a running task's Python processes stand, and which member is the odd one."""
    from batchyard.cli.status import lookup
    from batchyard.cli.status.next_steps import NextSteps
    from batchyard.cli.status.stacks import report

    with session(data, as_json) as (client, _):
        job, task = lookup.resolve_one(client, job, task)
        job = lookup.job(client, job)["id"]
        task = lookup.running_task(client, job, task, NextSteps(data).command(f"why {job}"))
        print(printable(report(client, job, task, as_json=as_json)), flush=True)
