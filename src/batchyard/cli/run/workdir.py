"""Decides where a job's tasks run: in place, in the user's own folder, or each in a private directory."""

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path

from batchyard.cli.errors import InputError
from batchyard.cli.files import file_selection
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.jobfile.settings import OutputPatterns
from batchyard.cli.run.flags import Request
from batchyard.client import submitter
from batchyard.client.http import Client
from batchyard.model.specs.runs import Submitter

_EVERYTHING = OutputPatterns((".",), None)


@dataclass(frozen=True)
class Workdir:
    # With its `cwd`, `files` and `outputs` settled.
    plan: Plan
    # None unless the machine sees the user's folder, and runs tasks as that user.
    submitter: Submitter | None = None
    # Why a command that would have run in place cannot.
    fallback_reason: str | None = None
    # Why a folder that a sweep or a gang would take along is not shipped.
    warning: str | None = None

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
    check = submitter.check(client, plan.cwd or plan.folder)
    reason = check.reason.rstrip(".")
    if check.submitter is not None or not (plan.cwd or request.prefers_in_place):
        return dataclasses.replace(as_asked(request), submitter=check.submitter)
    if plan.cwd is not None:
        raise InputError(f"the job cannot run in place in {plan.cwd}: {reason}. To ship a copy, use --files or files:")
    place = _with_files(request)
    return dataclasses.replace(place, plan=dataclasses.replace(place.plan, outputs=_EVERYTHING), fallback_reason=reason)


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
    words = (word for argument in command for word in re.split(r"[\s=]+", argument))
    if any(word and not os.path.isabs(word) and os.path.lexists(folder / word) for word in words):
        return None
    if folder in (Path.home(), *Path.home().parents):
        return "holds your home"
    if file_selection.select(folder, limit=file_selection.LARGE).size.exceeds(file_selection.LARGE):
        return "is large"
    return None
