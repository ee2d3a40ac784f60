"""`batchyard run` and `batchyard outputs`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.cli.options import Data


def _flag(metavar: str, text: str, **limits: Any) -> Any:
    return Option(metavar=metavar, help=text, show_default=False, **limits)


def run(
    context: typer.Context,
    paths: Annotated[list[Path] | None, Argument(metavar="FILE | -- COMMAND...", show_default=False)] = None,
    *,
    array: Annotated[str | None, _flag("1-N|A,B", "Run the command once for each value, which replaces {i}.")] = None,
    gang: Annotated[
        list[str] | None, _flag("ROLE=N", "Run N members that start and fail together. Repeatable.")
    ] = None,
    framework: Annotated[str | None, _flag("NAME", "Set the gang up for jax, pytorch or tensorflow.")] = None,
    files: Annotated[
        Path | None, _flag("DIR", "Copy this folder to each task. Default with --array and --gang: the current one.")
    ] = None,
    no_files: Annotated[bool, Option("--no-files", help="Ship no folder.")] = False,
    output: Annotated[list[str] | None, _flag("PATTERN", "Bring back these files of each task. Repeatable.")] = None,
    output_dir: Annotated[Path | None, _flag("DIR", "Put them in DIR/JOB/TASK. Default: outputs.")] = None,
    slots: Annotated[int | None, _flag("N", "The slots that each task or member takes.", min=1)] = None,
    gpus: Annotated[int | None, _flag("N", "The GPUs that each task or member takes.", min=0)] = None,
    nodes: Annotated[int | None, _flag("N", "Spread the work over this many nodes.", min=1)] = None,
    pool: Annotated[str | None, _flag("ID", "Run on this pool, which must exist.")] = None,
    retries: Annotated[int | None, _flag("N", "Try a failed task up to N more times.", min=0)] = None,
    timeout: Annotated[str | None, _flag("TIME", "End a task that runs for longer, such as 90s or 2h.")] = None,
    env: Annotated[list[str] | None, _flag("NAME[=VALUE]", "Set a variable, or pass on yours. Repeatable.")] = None,
    name: Annotated[str | None, _flag("ID", "The job's id. If it is taken, a number is added.")] = None,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the job's id and leave. Needs a server.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and show the job, but submit nothing.")] = False,
    data: Data = None,
) -> None:
    """Run a job file or one command to its end, and show its output.

    Uses the running server, or else a temporary one. Exits with 0 only if every task succeeded.

    \b
      batchyard run job.yaml
      batchyard run --array 1-100 --output '*.csv' -- python3 fit.py --seed {i}
      batchyard run --gang worker=4 --framework jax -- python3 train.py
    """
    from batchyard.cli.run import modes
    from batchyard.cli.run.flags import Flags, plan_for_command, plan_for_file

    command: list[str] = context.obj or []
    if len(paths or ()) + bool(command) != 1:
        raise InputError("give one job file (batchyard run job.yaml) or a command after -- (batchyard run -- echo hi)")
    flags = Flags(
        array=array,
        gang=gang,
        framework=framework,
        slots=slots,
        gpus=gpus,
        nodes=nodes,
        retries=retries,
        timeout=timeout,
        files=files,
        no_files=no_files,
        output=output,
        output_dir=output_dir,
        pool=pool,
        env=env,
        name=name,
    )
    plan = plan_for_file(paths[0], flags) if paths else plan_for_command(command, flags)
    if dry_run:
        raise typer.Exit(modes.dry_run(plan, data, detached=detach))
    if detach:
        raise typer.Exit(modes.detach(plan, data))
    raise typer.Exit(modes.run_plan(plan, data, is_command=bool(command) and array is None and not gang))


def outputs(
    job: str,
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Default: outputs/JOB.", show_default=False)] = None,
    data: Data = None,
) -> None:
    """Fetch the outputs that a job's tasks have left so far, into a folder for each task."""
    from batchyard.cli.run.outputs import address_in, bring
    from batchyard.client.discovery import connect
    from batchyard.client.http import route

    with connect(data) as client:
        found = client.get(route("jobs", job))
        if (source := address_in(found)) is None:
            raise CommandError(
                f"the job {job} has no outputs: it was not run with --output or with outputs in its file"
            )
        target = (folder or Path("outputs", found["id"])).absolute()
        bring(client, source, target).report(target, lambda line: print(printable(line)))
    if found["state"] != "completed":
        print(f"The job is still {found['state']}, so more may come.")
