"""The commands that change jobs, pools and nodes."""

import shlex
from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from batchyard.cli.commands.arguments import completing, naming, session
from batchyard.cli.commands.parameters import PATH, Bounded, Group, choice, data_option, flag, json_option, repeatable
from batchyard.cli.errors import InputError, printable


class DrainPolicy(StrEnum):
    FINISH = "finish"
    REQUEUE = "requeue"
    CANCEL = "cancel"


class _DeleteGroup(Group):
    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        """People leave out the word job, as no other command has it. Click itself mends a word that is misspelt."""
        if not (ctx.resilient_parsing or args[0].startswith("-") or get_close_matches(args[0], self.commands)):
            ctx.fail(
                f"No such command {args[0]!r}. "
                f"Did you mean `batchyard delete job {printable(shlex.join(args))}`? For a pool, write `delete pool`."
            )
        return super().resolve_command(ctx, args)


_running_option = click.option(
    "--running", type=choice(DrainPolicy), default="finish", help="What becomes of the tasks that run there now."
)

delete = _DeleteGroup("delete", help="Delete jobs or pools, with their files.")


@click.command()
@naming("job")
@naming("task", required=False, many=True)
@json_option
@data_option
def cancel(job: str, tasks: list[str] | None, as_json: bool, data: Path | None) -> None:
    """Stop a job, or some of its tasks."""
    from batchyard.cli.account import changes
    from batchyard.cli.status import lookup

    with session(data, as_json) as (client, display):
        job, tasks = lookup.resolve(client, job, tasks or [])
        if tasks:
            changes.cancel_tasks(client, display, job, tasks)
        else:
            changes.cancel_job(client, display, job)


@click.command()
@naming("job")
@naming("task", required=False, many=True)
@flag("--same-files", help="Use the folder as it was submitted, not as it is now.")
@flag("--fresh", help="Start in new private directories, and keep the old ones.")
@click.option("--files", type=PATH, metavar="DIR", help="The shipped folder, if it has moved.")
@repeatable("--ship", type=PATH, metavar="PATH", help="Ship this too, though it would be withheld. Repeatable.")
@json_option
@data_option
def retry(
    job: str,
    tasks: list[str] | None,
    same_files: bool,
    fresh: bool,
    files: Path | None,
    ship: list[Path] | None,
    as_json: bool,
    data: Path | None,
) -> None:
    """Run again all of a job that has not succeeded, or some of its tasks."""
    from batchyard.cli.run.retry import RetryFlags, retry
    from batchyard.cli.status import lookup

    flags = RetryFlags(same_files=same_files, fresh=fresh, files=files, ship=ship or [], data=data)
    with session(data, as_json) as (client, display):
        job, tasks = lookup.resolve(client, job, tasks or [])
        retry(client, display, job, tasks, flags)


@click.command()
@naming("pool")
@click.argument("nodes", type=Bounded(0, 10**9), metavar="N")
@_running_option
@json_option
@data_option
def resize(pool: str, nodes: int, running: DrainPolicy, as_json: bool, data: Path | None) -> None:
    """Give a pool N nodes. A node that leaves takes its own files with it."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.resize(client, display, pool, nodes, running)


@click.command()
@click.argument("pool", shell_complete=completing("pool"), metavar="HOST|POOL")
@naming("node", required=False)
@_running_option
@flag("--undo", help="Let it take tasks again.")
@json_option
@data_option
def drain(pool: str, node: str | None, running: DrainPolicy, undo: bool, as_json: bool, data: Path | None) -> None:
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
@naming("job", many=True)
@flag("--force", help="Even if tasks are unfinished, or outputs never fetched.")
@json_option
@data_option
def delete_jobs(jobs: list[str], force: bool, as_json: bool, data: Path | None) -> None:
    """Delete jobs, with their tasks, logs, private directories and stored outputs."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.delete_jobs(client, display, jobs, force=force)


@delete.command("pool")
@naming("pool", many=True)
@flag("--force", help="Even if tasks are running or waiting.")
@json_option
@data_option
def delete_pools(pools: list[str], force: bool, as_json: bool, data: Path | None) -> None:
    """Delete pools, with their nodes and those nodes' files."""
    from batchyard.cli.account import changes

    with session(data, as_json) as (client, display):
        changes.delete_pools(client, display, pools, force=force)
