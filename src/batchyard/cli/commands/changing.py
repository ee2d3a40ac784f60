"""The commands that change jobs, pools and nodes."""

import shlex
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from batchyard.cli.commands.arguments import Job, Jobs, OptionalNode, OptionalTasks, Pool, Pools, completing, session
from batchyard.cli.errors import InputError, printable
from batchyard.cli.options import AsJson, Data


class DrainPolicy(StrEnum):
    FINISH = "finish"
    REQUEUE = "requeue"
    CANCEL = "cancel"


class _DeleteGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """People leave out the word job, as no other command has it. Typer itself mends a word that is misspelt."""
        if not (ctx.resilient_parsing or args[0].startswith("-") or get_close_matches(args[0], self.commands)):
            ctx.fail(
                f"No such command {args[0]!r}. "
                f"Did you mean `batchyard delete job {printable(shlex.join(args))}`? For a pool, write `delete pool`."
            )
        return super().resolve_command(ctx, args)


Running = Annotated[DrainPolicy, Option(case_sensitive=False, help="What becomes of the tasks that run there now.")]
Force = Annotated[bool, Option("--force", help="Even if tasks are running or waiting.")]

delete = typer.Typer(
    cls=_DeleteGroup, no_args_is_help=True, rich_markup_mode=None, help="Delete jobs or pools, with their files."
)


def cancel(job: Job, tasks: OptionalTasks = None, as_json: AsJson = False, data: Data = None) -> None:
    """Stop a job, or some of its tasks."""
    from batchyard.cli.account import changes
    from batchyard.cli.status import lookup

    with session(data, as_json) as (client, display):
        job, tasks = lookup.resolve(client, job, tasks or [])
        if tasks:
            changes.cancel_tasks(client, display, job, tasks)
        else:
            changes.cancel_job(client, display, job)


def retry(
    job: Job,
    tasks: OptionalTasks = None,
    *,
    same_files: Annotated[
        bool, Option("--same-files", help="Use the folder as it was submitted, not as it is now.")
    ] = False,
    fresh: Annotated[bool, Option("--fresh", help="Start in new private directories, and keep the old ones.")] = False,
    files: Annotated[Path | None, Option(metavar="DIR", help="The shipped folder, if it has moved.")] = None,
    ship: Annotated[
        list[Path] | None, Option(metavar="PATH", help="Ship this too, though it would be withheld. Repeatable.")
    ] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Run again all of a job that has not succeeded, or some of its tasks."""
    from batchyard.cli.run.retry import RetryFlags, retry
    from batchyard.cli.status import lookup

    flags = RetryFlags(same_files=same_files, fresh=fresh, files=files, ship=ship or [], data=data)
    with session(data, as_json) as (client, display):
        job, tasks = lookup.resolve(client, job, tasks or [])
        retry(client, display, job, tasks, flags)


def resize(
    pool: Pool,
    nodes: Annotated[int, Argument(min=0, max=10**9, metavar="N", show_default=False)],
    running: Running = DrainPolicy.FINISH,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Give a pool N nodes. A node that leaves takes its own files with it."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.resize(client, display, pool, nodes, running)


def drain(
    pool: Annotated[str, Argument(metavar="HOST|POOL", show_default=False, autocompletion=completing("pools"))],
    node: OptionalNode = None,
    running: Running = DrainPolicy.FINISH,
    undo: Annotated[bool, Option("--undo", help="Let it take tasks again.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Keep new tasks off a machine (HOST) or one node (POOL NODE), or undo that."""
    from batchyard.cli.account import changes

    if undo and running is not DrainPolicy.FINISH:
        raise InputError("--undo stops no task, so it does not go with --running")
    with session(data, as_json) as (client, display):
        if node is None and undo:
            changes.undrain_machine(client, display, pool)
        elif node is None:
            changes.drain_machine(client, display, pool, running)
        elif undo:
            changes.undrain(client, display, pool, node)
        else:
            changes.drain(client, display, pool, node, running)


@delete.command("job")
def delete_jobs(
    jobs: Jobs,
    force: Annotated[bool, Option("--force", help="Even if tasks are unfinished, or outputs never fetched.")] = False,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """Delete jobs, with their tasks, logs, private directories and stored outputs."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.delete_jobs(client, display, jobs, force=force)


@delete.command("pool")
def delete_pools(pools: Pools, force: Force = False, as_json: AsJson = False, data: Data = None) -> None:
    """Delete pools, with their nodes and those nodes' files."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.delete_pools(client, display, pools, force=force)
