"""The commands that list and show."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

import click

from batchyard.cli.commands.arguments import naming, session
from batchyard.cli.commands.parameters import (
    Bounded,
    choice,
    data_option,
    flag,
    json_option,
)
from batchyard.cli.errors import InputError
from batchyard.cli.output.display import Display

if TYPE_CHECKING:
    from batchyard.client.http import Client

_ROWS_ON_A_TERMINAL = 40

_limit_option = click.option(
    "--limit",
    "-n",
    type=Bounded(1, 10**9),
    metavar="N",
    help=f"List at most N. Default: {_ROWS_ON_A_TERMINAL} on a terminal, and all elsewhere.",
)
_everything_option = flag("--all", "-a", "everything", help="List all, even on a terminal.")


_user_option = click.option("--user", metavar="NAME", help="Only this user's.")
_mine_option = flag("--mine", help="Only your own.")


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
    CANCELLED = "cancelled"
    TIMED_OUT = "timed-out"
    NOT_RUN = "not-run"
    # Batch's own words.
    ACTIVE = "active"
    COMPLETED = "completed"


@click.command()
@naming("job", required=False)
@flag("--unfinished", help="Leave out the jobs that have completed.")
@flag("--nodes", help="List the job's preparation and release on each node.")
@_user_option
@_mine_option
@_limit_option
@_everything_option
@json_option
@data_option
def jobs(
    job: str | None,
    unfinished: bool,
    nodes: bool,
    user: str | None,
    mine: bool,
    limit: int | None,
    everything: bool,
    as_json: bool,
    data: Path | None,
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


@click.command()
@naming("job")
@naming("task", required=False)
@click.option("--state", type=choice(StateFilter), help="List only the tasks in this state.")
@flag("--failed", help="The same as --state failed.")
@_limit_option
@_everything_option
@flag("--csv", "as_csv", help="Write the whole table as CSV, for a spreadsheet.")
@json_option
@data_option
def tasks(
    job: str,
    task: str | None,
    state: StateFilter | None,
    failed: bool,
    limit: int | None,
    everything: bool,
    as_csv: bool,
    as_json: bool,
    data: Path | None,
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


@click.command()
@naming("job", required=False)
@flag("--once", help="Print one snapshot, even on a terminal.")
@click.option("--interval", type=Bounded(1, 3600), default=2, metavar="SECONDS", help="The time between readings.")
@json_option
@data_option
def top(job: str | None, once: bool, interval: int, as_json: bool, data: Path | None) -> None:
    """Show the CPU, memory and GPUs that machines and running tasks use.

    It is live on a terminal, where q quits, and prints one snapshot elsewhere. JOB leaves out other jobs' tasks.
    """
    from batchyard.cli.account.top import top

    with session(data, as_json) as (client, display):
        top(client, display, job, once=once, interval=interval)


@click.command()
@click.option(
    "--since",
    default="30d",
    metavar="WHEN",
    help="A month (2026-09), a day (2026-09-14), a time, or so long ago (12h, 7d).",
)
@click.option("--until", metavar="WHEN", help="Likewise. A day or a month is included. Default: now.")
@click.option("--by", type=choice(Period), help="Report each such period apart.")
@_user_option
@_mine_option
@flag("--csv", "as_csv", help="Write CSV, for a spreadsheet.")
@json_option
@data_option
def usage(
    since: str,
    until: str | None,
    by: Period | None,
    user: str | None,
    mine: bool,
    as_csv: bool,
    as_json: bool,
    data: Path | None,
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


@click.command()
@naming("pool", required=False)
@json_option
@data_option
def pools(pool: str | None, as_json: bool, data: Path | None) -> None:
    """List the pools, or show one. A pool is a group of nodes that jobs run on."""
    from batchyard.cli.account.pools import list_pools, show_pool

    with session(data, as_json) as (client, display):
        if pool is None:
            list_pools(client, display)
        else:
            show_pool(client, display, pool)


@click.command()
@naming("pool", required=False)
@naming("node", required=False)
@json_option
@data_option
def nodes(pool: str | None, node: str | None, as_json: bool, data: Path | None) -> None:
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
