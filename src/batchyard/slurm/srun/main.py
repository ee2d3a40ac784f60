"""The command. Inside a job it runs a step, and outside one it makes a job for that step."""

import os
import signal
from collections.abc import Callable, Mapping
from functools import partial

from batchyard.slurm.errors import SlurmError, say
from batchyard.slurm.options import parser
from batchyard.slurm.options.parser import Given
from batchyard.slurm.srun import supervisor
from batchyard.slurm.srun.allocation import Allocation
from batchyard.slurm.srun.frames import Task
from batchyard.slurm.srun.layout import Layout, Share
from batchyard.slurm.srun.plan import Plan
from batchyard.slurm.srun.reservation import reserve
from batchyard.slurm.srun.step import Part, Step, Streams
from batchyard.slurm.wrapper import ALLOCATION
from batchyard.slurm.wrapper.commands import job_directory
from batchyard.slurm.wrapper.signals import open_step

# Each node counts the steps that are started on it, from this many times its number.
_STEP_IDS_PER_NODE = 1_000_000


def main(arguments: list[str]) -> int:
    given, command = parser.parse("srun", arguments)
    given = parser.merge(parser.from_variables("srun", os.environ), given)
    if "help" in given:
        print(parser.help_text("srun", "COMMAND [ARGUMENT...]"))
        return 0
    if not command:
        raise SlurmError("no command was given, as in `srun hostname`")
    # A stream that was closed must not lend its number to one of our pipes.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    if ALLOCATION not in os.environ:
        from batchyard.slurm.srun.outside import run_as_job

        return run_as_job(given, command, arguments)
    try:
        return _run_step(Allocation.of(os.environ), given, command)
    except OSError as error:
        raise SlurmError(f"cannot start the step: {error}") from None


def _run_step(job: Allocation, given: Given, command: list[str]) -> int:
    layout = job.lay_out(given)
    places = _places(layout, given, os.environ)
    count, signals = open_step()
    plan = Plan(job, layout, places, job.here * _STEP_IDS_PER_NODE + count, given, os.environ)
    parts = [
        Part(job.nodes[share.node].name, launch, _server(job, share.node))
        for (share, _), launch in zip(places, plan.launches(command), strict=True)
    ]
    if "pty" in given:
        if job.here or places[0][0].node:
            raise SlurmError("--pty serves only the job's first node. Use `batchyard exec JOB --member N -- COMMAND`")
        return _run_on_terminal(job, parts, signals)
    step = Step(parts, plan.open_streams(), stops_on_failure=bool(given.get("kill-on-bad-exit", True)))
    # The step of a job that srun made has the job's limit already.
    return step.run(signals, None if given.get("time") == job.record.time_limit else given.get("time"))


def _places(layout: Layout, given: Given, environ: Mapping[str, str]) -> list[tuple[Share, list[int]]]:
    # A step inside another would wait for ever for what that one holds.
    if "overlap" in given or "SLURM_STEP_ID" in environ:
        return [(share, list(range(share.gpus or 0))) for share in layout.alone]

    def explain() -> None:
        if "quiet" not in given:
            advice = "" if layout.request.is_exact else ". --exact or --overlap lets steps share a node"
            say("srun", f"waiting for cores or GPUs that other steps hold{advice}")

    return reserve(f"{job_directory()}/reservations", layout, explain)


def _server(job: Allocation, node: int) -> Callable[[int, int], None]:
    if node == job.here == 0:
        return partial(supervisor.serve, job_gpus=_first_gpus(job))
    from batchyard.client.light import connect
    from batchyard.slurm.srun.bridge import carry

    return partial(carry, connect(), node)


def _first_gpus(job: Allocation) -> str:
    return job.variables.get("SLURM_JOB_GPUS", "")


def _run_on_terminal(job: Allocation, parts: list[Part], signals: int) -> int:
    """The first task gets our own streams, and the others none."""
    first = parts[0].launch
    if not (pid := os.fork()):
        supervisor.become(first.tasks[0], first, _first_gpus(job))
    # The terminal's keys and a planned stop reach the task by themselves.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    others = [
        part._replace(launch=part.launch._replace(tasks=tasks))
        for part in parts
        if (tasks := [_silenced(task) for task in part.launch.tasks if task.rank])
    ]
    if not (background := os.fork()):
        os.setsid()
        os._exit(Step(others, Streams({}, {}), stops_on_failure=False).run(signals))
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in (pid, background)]
    return max(code if code >= 0 else 128 - code for code in codes)


def _silenced(task: Task) -> Task:
    return task._replace(stdin=os.devnull, stdout=os.devnull, stderr=os.devnull)
