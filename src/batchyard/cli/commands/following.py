"""The commands that follow work as it goes on, and say why it does not."""

from typing import Annotated

import typer
from typer import Option

from batchyard.cli.commands.arguments import Job, OptionalJob, OptionalTask, completing, session
from batchyard.cli.errors import InputError, printable
from batchyard.cli.options import AsJson, Data, parse_timeout


def logs(
    job: OptionalJob = None,
    task: OptionalTask = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the work is over.")] = False,
    tail: Annotated[
        int | None, Option("--tail", "-n", min=0, max=10**9, metavar="N", help="Start with each file's last N lines.")
    ] = None,
    try_number: Annotated[
        int | None, Option("--try", min=1, max=10**9, metavar="N", help="Show try N instead of the latest.")
    ] = None,
    preparation: Annotated[bool, Option("--preparation", help="Show the job's preparation task instead.")] = False,
    release: Annotated[bool, Option("--release", help="Show the job's release task instead.")] = False,
    start_task: Annotated[
        str | None, Option(metavar="POOL", autocompletion=completing("pools"), help="Show this pool's start task.")
    ] = None,
    node: Annotated[str | None, Option("--node", metavar="NODE", help="Show only what ran on this node.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each line.")] = False,
    data: Data = None,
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
    raise typer.Exit(status)


def wait(
    job: Job,
    task: OptionalTask = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Give up with status 124 after so long, such as 90, 10m or 2h.")
    ] = None,
    patient: Annotated[
        bool, Option("--patient", help="Keep waiting for work that is stuck, as someone will mend it.")
    ] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Wait until a job or a task is over.

    Exits with 0 only if it succeeded. If it can never finish, says why and exits with 1.
    """
    from batchyard.cli.account.wait import wait
    from batchyard.cli.status import lookup

    seconds = None if timeout is None else parse_timeout(timeout)
    with session(data, as_json) as (client, display):
        job, task = lookup.resolve_one(client, job, task)
        status = wait(client, display, job, task, seconds=seconds, patient=patient)
    raise typer.Exit(status)


def why(
    job: Job,
    task: OptionalTask = None,
    try_number: Annotated[
        int | None,
        Option("--try", min=1, max=10**9, metavar="N", help="Say how try N ended, with a gang's barriers."),
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Say why a job or a task waits or why it failed, and what to do about it."""
    from batchyard.cli.status import lookup
    from batchyard.cli.status.explanations import report
    from batchyard.client.discovery import connect

    with connect(data) as client:
        job, task = lookup.resolve_one(client, job, task)
        print(printable(report(client, job, task, try_number, as_json=as_json)), flush=True)


def stacks(job: Job, task: OptionalTask = None, as_json: AsJson = False, data: Data = None) -> None:
    """Show where a running task's Python processes stand, and which member is the odd one."""
    from batchyard.cli.status import lookup
    from batchyard.cli.status.next_steps import NextSteps
    from batchyard.cli.status.stacks import report

    with session(data, as_json) as (client, _):
        job, task = lookup.resolve_one(client, job, task)
        job = lookup.job(client, job)["id"]
        task = lookup.running_task(client, job, task, NextSteps(data).command(f"why {job}"))
        print(printable(report(client, job, task, as_json=as_json)), flush=True)
