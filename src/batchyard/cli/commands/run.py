"""`batchyard run`, `attach`, `exec` and `outputs`."""

import sys
from pathlib import Path
from typing import Any

import click

from batchyard.cli.commands.arguments import completing, naming, session
from batchyard.cli.commands.parameters import PATH, Bounded, data_option, flag, listed, repeatable
from batchyard.cli.errors import InputError


class _TakesCommand(click.Command):
    """Whoever forgets the -- has their program's options taken for ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if ctx.obj:
                raise
            ctx.fail(f"{error.format_message()}\nIf it belongs to your command, put -- before the command.")


def _once(_context: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Click would keep the last, and so drop a part of the sweep without a word."""
    if len(values) > 1:
        raise InputError(
            f"give {parameter.opts[0]} only once. For every combination of several lists, "
            "write a job file with the likes of `sweep: {seed: 1-5, model: [a, b]}`"
        )
    return values[0] if values else None


@click.command(cls=_TakesCommand)
@click.argument("paths", type=PATH, nargs=-1, callback=listed, metavar="[FILE | -- COMMAND...]")
@click.option(
    "--array",
    multiple=True,
    callback=_once,
    metavar="1-N|A,B",
    help="Run the command once for each value, which replaces {i}. 1-40%4 runs 4 at once.",
)
@click.option(
    "--each",
    multiple=True,
    callback=_once,
    type=PATH,
    metavar="FILE",
    help="Run it once for each row of a CSV or JSON Lines file, with {column} replaced. - is standard input.",
)
@repeatable("--gang", metavar="ROLE=N", help="Run N members that start and fail together. Repeatable.")
@click.option("--framework", metavar="NAME", help="Set the gang up for jax, pytorch or tensorflow.")
@click.option(
    "--stall-timeout", metavar="TIME", help="Fail a gang that writes no output for so long, and say where it hung."
)
@click.option("--cpus", "--slots", type=Bounded(1), metavar="N", help="The cores that each task or member takes.")
@click.option(
    "--memory", metavar="SIZE", help="The memory of each, such as 16G. With 2G-16G, it doubles whenever it runs out."
)
@click.option("--gpus", type=float, metavar="N", help="The GPUs of each. 0.5 is a share of one.")
@click.option("--max-parallel", type=Bounded(1), metavar="N", help="Run at most N tasks at once.")
@click.option("--priority", type=int, metavar="N", help="From -1000 to 1000. Higher goes first in the queue.")
@click.option("--nodes", type=Bounded(1), metavar="N", help="Spread the work over this many nodes of its own.")
@click.option("--pool", metavar="ID", shell_complete=completing("pool"), help="Run on this pool, which must exist.")
@click.option("--retries", type=Bounded(0), metavar="N", help="Try a failed task up to N more times.")
@click.option("--timeout", metavar="TIME", help="End a task that runs for longer, such as 90s or 2h.")
@click.option("--grace", metavar="TIME", help="The time from SIGTERM to SIGKILL. Default: 30s.")
@click.option("--cwd", type=PATH, metavar="DIR", help="Run in place in this folder.")
@click.option(
    "--files", type=PATH, metavar="DIR", help="Give each task a private directory with a copy of this folder."
)
@flag("--no-files", help="Give each task an empty private directory.")
@repeatable("--ship", type=PATH, metavar="PATH", help="Copy this too, though it would be withheld. Repeatable.")
@repeatable(
    "--output", metavar="PATTERN", help="Bring back these files from each task's private directory. Repeatable."
)
@click.option("--output-dir", type=PATH, metavar="DIR", help="Put them in DIR/JOB/TASK. Default: outputs.")
@click.option("--image", metavar="IMAGE", help="Run in a container of this image.")
@repeatable("--env", metavar="NAME[=VALUE]", help="Set a variable, or pass on yours. Repeatable.")
@flag("--clean-env", help="Do not pass on your environment.")
@repeatable(
    "--after", metavar="JOB", shell_complete=completing("job"), help="Start when this job has succeeded. Repeatable."
)
@repeatable(
    "--after-any", metavar="JOB", shell_complete=completing("job"), help="Start when this job has ended. Repeatable."
)
@click.option("--notify", metavar="URL", help="Have the server post the job's result here.")
@click.option("--name", metavar="ID", help="The job's id. If it is taken, a number is added.")
@flag("--interactive", "-i", help="Give the command this terminal. It ends when that closes.")
@flag("--detach", "-d", help="Print the job's id and leave.")
@flag("--dry-run", help="Check and show the job, but submit nothing.")
@data_option
@click.pass_obj
def run(
    command: list[str], /, paths: list[Path] | None, detach: bool, dry_run: bool, data: Path | None, **options: Any
) -> None:
    """Run a job file or one command to its end, and show its output.

    A command runs in this folder, with your environment. Exits with 0 only if every task succeeded.
    Ctrl-C ends the job; closing the terminal does not.

    \b
      batchyard run --array 1-40 -- python fit.py {i}
      batchyard run --gang worker=4 --framework jax -- python train.py
      batchyard run job.yaml
      batchyard run -i --gpus 1 -- bash
    """
    from batchyard.cli.run import runner
    from batchyard.cli.run.flags import Flags, request_for_command, request_for_file

    flags = Flags(**options)
    if len(paths or ()) + bool(command) != 1:
        raise InputError("give one job file (batchyard run job.yaml) or a command after -- (batchyard run -- echo hi)")
    if flags.interactive and detach:
        raise InputError("-i cannot be combined with --detach, as the command ends with its terminal")
    request = request_for_file(paths[0], flags) if paths else request_for_command(command, flags)
    sys.exit(runner.dry_run(request, data) if dry_run else runner.run(request, data, detach=detach))


@click.command()
@naming("job")
@data_option
def attach(job: str, data: Path | None) -> None:
    """Follow a job to its end as run does, and fetch its outputs.

    Exits with 0 only if every task succeeded. Ctrl-C leaves the job running.
    """
    from batchyard.cli.run import runner

    sys.exit(runner.attach(job, data))


@click.command("exec", cls=_TakesCommand)
@naming("job")
@naming("task", required=False)
@click.option("--member", metavar="NAME", help="A gang's member, such as worker:1, or its rank. Default: 0.")
@data_option
@click.pass_obj
def execute(command: list[str], job: str, task: str | None, member: str | None, data: Path | None) -> None:
    """Run a command, such as a shell, inside a running task.

    It has the task's directory, environment and limits, and ends with the task. Exits with the command's status.

    \b
      batchyard exec train -- bash
      batchyard exec fit task-7 -- cat loss.csv | tail
    """
    from batchyard.cli.interactive.execute import execute

    if not command:
        raise InputError(f"give a command after -- (batchyard exec {job} -- bash)")
    sys.exit(execute(job, task, member, command, data))


@click.command()
@naming("job")
@click.argument("folder", type=PATH, required=False, metavar="[DIR]")
@flag("--all", "everything", help="Also the files that match no pattern.")
@data_option
def outputs(job: str, folder: Path | None, everything: bool, data: Path | None) -> None:
    """Fetch the outputs that a job's tasks have left so far, into a folder for each task.

    Without DIR, they go where run puts them.
    """
    from batchyard.cli.account.outputs import fetch_outputs

    with session(data, as_json=False) as (client, _):
        status = fetch_outputs(client, job, folder, everything=everything, data=data)
    sys.exit(status)
