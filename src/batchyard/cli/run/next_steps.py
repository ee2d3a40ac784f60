"""What to type next."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.run.default_pools import SHARED_PREFIX
from batchyard.cli.run.submission import outputs_folder
from batchyard.cli.run.summary import Outcome
from batchyard.model.fields import split_command_line


def after_failure(outcome: Outcome, data_flag: str, *, server_is_temporary: bool) -> Iterator[str]:
    plan, job = outcome.plan, outcome.plan.job.id
    if outcome.failed and plan.files is None and len(plan.tasks) == 1 and (name := _local_file(plan)):
        yield (
            f"{name} exists here, but a task starts in an empty directory. "
            "To ship this folder with it, add `--files .` to the command, or `files: .` to the job file."
        )
    # With a temporary server, the job is gone too.
    if server_is_temporary:
        return
    commands = {f"why {job}": "says what went wrong"}
    if outcome.failed_tasks and not plan.pool_is_temporary:
        commands[f"logs {job} {outcome.failed_tasks[0]['id']}"] = "shows a task's output again"
    if outcome.failed:
        commands[f"retry {job}"] = "runs the failed tasks again"
    yield from _table(commands, data_flag)


def after_detaching(plan: Plan, data_flag: str) -> Iterator[str]:
    job, pool = plan.job.id, plan.job.pool_info.pool_id or ""
    commands = {
        f"logs -f {job}": "follows its output",
        f"wait {job}": "waits for its end",
        f"why {job}": "says why it waits, or why it failed",
        f"cancel {job}": "ends it",
    }
    if folder := outputs_folder(plan, job):
        where = "" if folder == Path.cwd() / "outputs" / job else f" {shlex.quote(os.path.relpath(folder))}"
        commands[f"outputs {job}{where}"] = "fetches its outputs"
    if pool.startswith(SHARED_PREFIX):
        commands[f"resize {pool} 0"] = "gives the pool's machines back, and drops the logs on them"
    yield from _table(commands, data_flag)
    if plan.pool_is_temporary:
        yield "The job's auto pool ends with it, and takes the logs along. To keep both, set keepAlive."


def _table(commands: dict[str, str], data_flag: str) -> Iterator[str]:
    width = max(map(len, commands)) + len(data_flag)
    for command, effect in commands.items():
        yield f"  batchyard {command + data_flag:<{width}}  # {effect}"


def _local_file(plan: Plan) -> str | None:
    words = split_command_line(plan.tasks[0].command_line)
    found = (word for word in words if not os.path.isabs(word) and os.path.isfile(plan.folder / word))
    return next(map(shlex.quote, found), None)
