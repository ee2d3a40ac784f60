"""`batchyard run`, `attach`, `exec` and `outputs`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from batchyard.cli.commands.arguments import Job, OptionalTask, session
from batchyard.cli.errors import InputError
from batchyard.cli.options import Data


def _flag(metavar: str, text: str, *names: str, **limits: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False, **limits)


def run(
    context: typer.Context,
    paths: Annotated[list[Path] | None, Argument(metavar="FILE | -- COMMAND...", show_default=False)] = None,
    *,
    array: Annotated[
        str | None, _flag("1-N|A,B", "Run the command once for each value, which replaces {i}. 1-40%4 runs 4 at once.")
    ] = None,
    each: Annotated[
        Path | None, _flag("FILE", "Run it once for each row of a CSV or JSON Lines file, with {column} replaced.")
    ] = None,
    gang: Annotated[
        list[str] | None, _flag("ROLE=N", "Run N members that start and fail together. Repeatable.")
    ] = None,
    framework: Annotated[str | None, _flag("NAME", "Set the gang up for jax, pytorch or tensorflow.")] = None,
    stall_timeout: Annotated[
        str | None, _flag("TIME", "Fail a gang that writes no output for so long, and say where it hung.")
    ] = None,
    cpus: Annotated[
        int | None, _flag("N", "The cores that each task or member takes.", "--cpus", "--slots", min=1)
    ] = None,
    memory: Annotated[
        str | None, _flag("SIZE", "The memory of each, such as 16G. With 2G-16G, it doubles whenever it runs out.")
    ] = None,
    gpus: Annotated[float | None, _flag("N", "The GPUs of each. 0.5 is a share of one.", min=0)] = None,
    max_parallel: Annotated[int | None, _flag("N", "Run at most N tasks at once.", min=1)] = None,
    priority: Annotated[int | None, _flag("N", "From -1000 to 1000. Higher goes first in the queue.")] = None,
    nodes: Annotated[int | None, _flag("N", "Spread the work over this many nodes of its own.", min=1)] = None,
    pool: Annotated[str | None, _flag("ID", "Run on this pool, which must exist.")] = None,
    retries: Annotated[int | None, _flag("N", "Try a failed task up to N more times.", min=0)] = None,
    timeout: Annotated[str | None, _flag("TIME", "End a task that runs for longer, such as 90s or 2h.")] = None,
    grace: Annotated[str | None, _flag("TIME", "The time from SIGTERM to SIGKILL. Default: 30s.")] = None,
    cwd: Annotated[Path | None, _flag("DIR", "Run in place in this folder.")] = None,
    files: Annotated[
        Path | None, _flag("DIR", "Give each task a private directory with a copy of this folder.")
    ] = None,
    no_files: Annotated[bool, Option("--no-files", help="Give each task an empty private directory.")] = False,
    ship: Annotated[list[Path] | None, _flag("PATH", "Copy this too, though it would be withheld. Repeatable.")] = None,
    output: Annotated[
        list[str] | None, _flag("PATTERN", "Bring back these files from each task's private directory. Repeatable.")
    ] = None,
    output_dir: Annotated[Path | None, _flag("DIR", "Put them in DIR/JOB/TASK. Default: outputs.")] = None,
    image: Annotated[str | None, _flag("IMAGE", "Run in a container of this image.", "--image")] = None,
    env: Annotated[list[str] | None, _flag("NAME[=VALUE]", "Set a variable, or pass on yours. Repeatable.")] = None,
    clean_env: Annotated[bool, Option("--clean-env", help="Do not pass on your environment.")] = False,
    after: Annotated[list[str] | None, _flag("JOB", "Start when this job has succeeded. Repeatable.")] = None,
    after_any: Annotated[list[str] | None, _flag("JOB", "Start when this job has ended. Repeatable.")] = None,
    notify: Annotated[str | None, _flag("URL", "Have the server post the job's result here.")] = None,
    name: Annotated[str | None, _flag("ID", "The job's id. If it is taken, a number is added.")] = None,
    interactive: Annotated[
        bool, Option("--interactive", "-i", help="Give the command this terminal. It ends when that closes.")
    ] = False,
    detach: Annotated[bool, Option("--detach", "-d", help="Print the job's id and leave.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and show the job, but submit nothing.")] = False,
    data: Data = None,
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

    command: list[str] = context.obj or []
    if len(paths or ()) + bool(command) != 1:
        raise InputError("give one job file (batchyard run job.yaml) or a command after -- (batchyard run -- echo hi)")
    if interactive and detach:
        raise InputError("-i cannot be combined with --detach, as the command ends with its terminal")
    flags = Flags(
        array=array,
        each=each,
        gang=gang,
        framework=framework,
        stall_timeout=stall_timeout,
        cpus=cpus,
        memory=memory,
        gpus=gpus,
        nodes=nodes,
        retries=retries,
        timeout=timeout,
        cwd=cwd,
        files=files,
        no_files=no_files,
        ship=ship,
        output=output,
        output_dir=output_dir,
        image=image,
        env=env,
        clean_env=clean_env,
        pool=pool,
        max_parallel=max_parallel,
        priority=priority,
        grace=grace,
        after=after,
        after_any=after_any,
        notify=notify,
        name=name,
        interactive=interactive,
    )
    request = request_for_file(paths[0], flags) if paths else request_for_command(command, flags)
    raise typer.Exit(runner.dry_run(request, data) if dry_run else runner.run(request, data, detach=detach))


def attach(job: Job, data: Data = None) -> None:
    """Follow a job to its end as run does, and fetch its outputs.

    Exits with 0 only if every task succeeded. Ctrl-C leaves the job running.
    """
    from batchyard.cli.run import runner

    raise typer.Exit(runner.attach(job, data))


def execute(
    context: typer.Context,
    job: Job,
    task: OptionalTask = None,
    *,
    member: Annotated[str | None, _flag("NAME", "A gang's member, such as worker:1, or its rank. Default: 0.")] = None,
    data: Data = None,
) -> None:
    """Run a command, such as a shell, inside a running task.

    It has the task's directory, environment and limits, and ends with the task. Exits with the command's status.

    \b
      batchyard exec train -- bash
      batchyard exec fit task-7 -- cat loss.csv | tail
    """
    from batchyard.cli.interactive.execute import execute

    if not context.obj:
        raise InputError(f"give a command after -- (batchyard exec {job} -- bash)")
    raise typer.Exit(execute(job, task, member, context.obj, data))


def outputs(
    job: Job,
    folder: Annotated[
        Path | None, Argument(metavar="[DIR]", help="Default: where run puts them.", show_default=False)
    ] = None,
    *,
    everything: Annotated[bool, Option("--all", help="Also the files that match no pattern.")] = False,
    data: Data = None,
) -> None:
    """Fetch the outputs that a job's tasks have left so far, into a folder for each task."""
    from batchyard.cli.account.outputs import fetch_outputs

    with session(data, as_json=False) as (client, _):
        status = fetch_outputs(client, job, folder, everything=everything, data=data)
    raise typer.Exit(status)
