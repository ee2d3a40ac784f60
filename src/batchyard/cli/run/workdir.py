"""Decides where a job's tasks run: in place, in the user's own folder, or each in a private directory."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.jobfile.settings import OutputPatterns
from batchyard.cli.run.flags import Request
from batchyard.cli.status import owners
from batchyard.client import submitter
from batchyard.client.http import Client
from batchyard.model.resources import Resources
from batchyard.model.sizes import MIB
from batchyard.model.specs.runs import MOST_SIZES, Submitter, TaskSize

_EVERYTHING = OutputPatterns((".",), None)
_CHECKED_LATER = "The machines that could take it are down. Each is checked for the folder when it returns."


@dataclass(frozen=True)
class Workdir:
    # With its `cwd`, `files` and `outputs` settled.
    plan: Plan
    # None if the job depends on no machine's seeing the user's folder.
    submitter: Submitter | None = None
    # Why a command that would have run in place cannot.
    fallback_reason: str | None = None
    # Why a folder that a sweep or a gang would take along is not shipped.
    warning: str | None = None
    # Which machines a job with a cwd cannot use.
    remark: str | None = None

    def __str__(self) -> str:
        plan = self.plan
        if plan.cwd is not None:
            sharing = " They share the folder; `--files .` gives each its own copy." * (plan.task_count > 1)
            return f"in place in {plan.cwd}.{sharing}"
        place = f"{'each ' * (plan.task_count > 1)}in a private directory"
        if plan.files is not None:
            place += f" with a copy of {plan.files}"
        if self.fallback_reason is None:
            return f"{place}."
        return f"{place}. All that is written there comes back, as it cannot run in place: {self.fallback_reason}."


def choose(client: Client, request: Request) -> Workdir:
    plan = request.plan
    if _may_not_mount(client, plan):
        check = submitter.SubmitterCheck(None, reason="only a trusted user's containers may mount a folder")
    else:
        check = submitter.check(client, plan.cwd or plan.folder, plan.job.pool_info.pool_id, _sizes(plan))
    if plan.cwd is not None:
        if check.reason and not (check.passed or check.unchecked):
            remedy = "To ship a copy, use --files or files:"
            raise InputError(f"the job cannot run in place in {plan.cwd}: {check.reason}. {remedy}")
        return Workdir(plan, check.submitter, remark=_remark(check))
    if not request.prefers_in_place or (check.passed and not check.reason):
        place = as_asked(request)
    elif check.unchecked and not check.reason and _all_pass(check.submitter):
        place = dataclasses.replace(as_asked(request), remark=_CHECKED_LATER)
    else:
        place = _with_files(request)
        absent = "is up to be checked" if check.unchecked else "has joined"
        reason = check.reason or f"no machine that could take it {absent}"
        plan = dataclasses.replace(place.plan, outputs=_EVERYTHING)
        place = dataclasses.replace(place, plan=plan, fallback_reason=reason)
    return dataclasses.replace(place, submitter=check.submitter if has_passed(check.submitter) else None)


def _may_not_mount(client: Client, plan: Plan) -> bool:
    if not any(command.container_settings for command in plan.commands().values()):
        return False
    me = owners.caller(client)
    return not (me.is_admin or me.is_trusted)


def has_passed(checked: Submitter | None) -> bool:
    """Whether any machine sees the user's folder, and runs tasks as that user."""
    return checked is not None and any(not host.problem for host in checked.hosts)


def _all_pass(checked: Submitter | None) -> bool:
    """Of the machines that are up, whatever their size. One that is down has failed nothing."""
    return checked is not None and bool(checked.hosts) and not any(host.problem for host in checked.hosts)


def _sizes(plan: Plan) -> list[TaskSize]:
    """With too many to name, every machine counts as one that could take some."""
    manager = [Resources(plan.job.job_manager_task.required_slots)] if plan.job.job_manager_task else []
    members = (part.resources for task in plan.typical_tasks for part in task.parts())
    asked = dict.fromkeys((*manager, *members, *(task.resources for task in plan.typical_tasks if not task.parts())))
    sizes = [
        TaskSize(
            required_slots=each.slots, memory=f"{each.memory // MIB}M" if each.memory else None, gpus=each.gpu_count
        )
        for each in asked
    ]
    return sizes if len(sizes) <= MOST_SIZES else []


def _remark(check: submitter.SubmitterCheck) -> str | None:
    if not has_passed(check.submitter):
        return "It waits for a machine that sees the folder. As none is up, your environment is not sent."
    return f"Machines that fail the check are passed over: {check.reason}." if check.reason else None


def as_asked(request: Request) -> Workdir:
    """The choice on a machine that passes the check."""
    if request.prefers_in_place:
        return Workdir(dataclasses.replace(request.plan, cwd=request.plan.folder))
    return _with_files(request)


def _with_files(request: Request) -> Workdir:
    plan = request.plan
    if not request.ships_for:
        return Workdir(plan)
    if not plan.ship and (reason := _reason_not_to_ship(plan.folder, request.ships_for)):
        warning = f"{plan.folder} {reason}, and is not shipped. If the tasks need it, add `--files .`"
        return Workdir(plan, warning=warning)
    return Workdir(dataclasses.replace(plan, files=plan.folder))


def _reason_not_to_ship(folder: Path, command: tuple[str, ...]) -> str | None:
    """Unasked, a home or a large folder goes only with a command that names something in it."""
    from batchyard.cli.files import file_selection

    words = (word for argument in command for word in re.split(r"[\s=]+", argument))
    if any(word and not os.path.isabs(word) and os.path.lexists(folder / word) for word in words):
        return None
    if folder in (Path.home(), *Path.home().parents):
        return "holds your home"
    if file_selection.select(folder, limit=file_selection.LARGE).size.exceeds(file_selection.LARGE):
        return "is large"
    return None
