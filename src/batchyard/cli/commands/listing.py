"""The commands that list and show."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option

from batchyard.cli.commands.arguments import Job, OptionalJob, OptionalNode, OptionalPool, OptionalTask, session
from batchyard.cli.errors import InputError
from batchyard.cli.options import AsJson, Data
from batchyard.cli.output.display import Display

if TYPE_CHECKING:
    from batchyard.client.http import Client

_ROWS_ON_A_TERMINAL = 40

Limit = Annotated[
    int | None,
    Option(
        "--limit",
        "-n",
        min=1,
        max=10**9,
        metavar="N",
        help=f"List at most N. Default: {_ROWS_ON_A_TERMINAL} on a terminal, and all elsewhere.",
    ),
]
Everything = Annotated[bool, Option("--all", "-a", help="List all, even on a terminal.")]


User = Annotated[str | None, Option("--user", metavar="NAME", help="Only this user's.")]
Mine = Annotated[bool, Option("--mine", help="Only your own.")]


class Period(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


class StateFilter(StrEnum):
    WAITING = "waiting"
    PREPARING = "preparing"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    # Batch's own words.
    ACTIVE = "active"
    COMPLETED = "completed"


def jobs(
    job: OptionalJob = None,
    unfinished: Annotated[bool, Option("--unfinished", help="Leave out the jobs that have completed.")] = False,
    nodes: Annotated[bool, Option("--nodes", help="List the job's preparation and release on each node.")] = False,
    user: User = None,
    mine: Mine = False,
    limit: Limit = None,
    everything: Everything = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """List the jobs, newest first, or show one."""
    from batchyard.cli.account.jobs import list_jobs, list_steps, show_job

    if nodes and job is None:
        raise InputError("--nodes needs a job: batchyard jobs JOB --nodes")
    if job is not None and (unfinished or user or mine or limit or everything):
        raise InputError("--unfinished, --user, --mine, --limit and --all are for the list of jobs, not for one job")
    with session(data, as_json) as (client, display):
        if job is None:
            user = _whose(client, user, mine)
            list_jobs(client, display, unfinished=unfinished, limit=_rows(display, limit, everything), user=user)
        else:
            (list_steps if nodes else show_job)(client, display, job)


def tasks(
    job: Job,
    task: OptionalTask = None,
    state: Annotated[
        StateFilter | None, Option(case_sensitive=False, help="List only the tasks in this state.")
    ] = None,
    failed: Annotated[bool, Option("--failed", help="The same as --state failed.")] = False,
    limit: Limit = None,
    everything: Everything = False,
    as_csv: Annotated[bool, Option("--csv", help="Write the whole table as CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """List a job's tasks with their sweep values, or show one."""
    from batchyard.cli.account.tasks import export_tasks, list_tasks, show_task

    if failed and state not in (None, StateFilter.FAILED):
        raise InputError("give --failed or --state, not both")
    if as_csv and as_json:
        raise InputError("give --csv or --json, not both")
    if task is not None and (state or failed or limit or everything or as_csv):
        raise InputError("--state, --failed, --limit, --all and --csv are for the list of tasks, not for one task")
    only = StateFilter.FAILED if failed else state
    with session(data, as_json) as (client, display):
        if as_csv:
            export_tasks(client, job, only=only, limit=limit)
        elif task is None:
            list_tasks(client, display, job, only=only, limit=_rows(display, limit, everything))
        else:
            show_task(client, display, job, task)


def top(
    job: OptionalJob = None,
    once: Annotated[bool, Option("--once", help="Print one snapshot, even on a terminal.")] = False,
    interval: Annotated[int, Option(min=1, max=3600, metavar="SECONDS", help="The time between readings.")] = 2,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Show the CPU, memory and GPUs that machines and running tasks use.

    It is live on a terminal, where q quits, and prints one snapshot elsewhere. JOB leaves out other jobs' tasks.
    """
    from batchyard.cli.account.top import top

    with session(data, as_json) as (client, display):
        top(client, display, job, once=once, interval=interval)


def usage(
    *,
    since: Annotated[
        str, Option(metavar="WHEN", help="A month (2026-09), a day (2026-09-14), a time, or so long ago (12h, 7d).")
    ] = "30d",
    until: Annotated[
        str | None, Option(metavar="WHEN", help="Likewise. A day or a month is included. Default: now.")
    ] = None,
    by: Annotated[Period | None, Option(case_sensitive=False, help="Report each such period apart.")] = None,
    user: User = None,
    mine: Mine = False,
    as_csv: Annotated[bool, Option("--csv", help="Write CSV, for a spreadsheet.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Report the hours of cores, memory and GPUs that tasks have held."""
    from datetime import UTC, datetime

    from batchyard.cli.account import periods
    from batchyard.cli.account.usage import report

    if as_csv and as_json:
        raise InputError("give --csv or --json, not both")
    bounds = periods.bounds(since, until, by, datetime.now(UTC))
    with session(data, as_json) as (client, display):
        report(client, display, bounds, by, _whose(client, user, mine), as_csv=as_csv)


def pools(pool: OptionalPool = None, as_json: AsJson = False, data: Data = None) -> None:
    """List the pools, or show one. A pool is a group of nodes that jobs run on."""
    from batchyard.cli.account.pools import list_pools, show_pool

    with session(data, as_json) as (client, display):
        if pool is None:
            list_pools(client, display)
        else:
            show_pool(client, display, pool)


def nodes(pool: OptionalPool = None, node: OptionalNode = None, as_json: AsJson = False, data: Data = None) -> None:
    """List the nodes of all pools or of one, or show a node."""
    from batchyard.cli.account.pools import list_nodes, show_node

    with session(data, as_json) as (client, display):
        if pool is None or node is None:
            list_nodes(client, display, pool)
        else:
            show_node(client, display, pool, node)


def _whose(client: "Client", user: str | None, mine: bool) -> str | None:
    from batchyard.cli.status import owners

    if mine and user is not None:
        raise InputError("give --user or --mine, not both")
    return owners.caller(client).name if mine else user


def _rows(display: Display, limit: int | None, everything: bool) -> int | None:
    return limit or (_ROWS_ON_A_TERMINAL if display.is_for_people and not everything else None)
