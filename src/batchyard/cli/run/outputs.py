"""A job's `outputs`: their way into storage, on to the tasks that depend on them, and back to the user."""

import filecmp
import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from batchyard.cli.copying import inside, using_files
from batchyard.cli.display import counted
from batchyard.cli.jobfile.tasklist import TaskList
from batchyard.cli.run.file_selection import OUTPUTS_MARK
from batchyard.client import storage
from batchyard.client.errors import ignoring
from batchyard.client.http import Client
from batchyard.client.storage import Address
from batchyard.model.fields import MetadataItem
from batchyard.model.processes import WorkSpec
from batchyard.model.tasks import TaskIdRange, TaskSpec
from batchyard.model.transfers import (
    OWN_SCHEME,
    ContainerDestination,
    Destination,
    OutputFile,
    ResourceFile,
    UploadCondition,
    UploadOptions,
)

CONTAINER = "batchyard-outputs"
# Below a dependent task's working directory.
INPUTS = "inputs"

_METADATA = "batchyard-outputs"
_VARIES = re.compile(r"[*?[$]")
_ALWAYS = UploadOptions(upload_condition=UploadCondition.COMPLETION)
_MOST_PARENTS_BY_NAME = 64

_Work = TypeVar("_Work", bound=WorkSpec)


class Routing:
    """Gives a job's tasks the output files and resource files that do it."""

    def __init__(self, job_id: str, patterns: Sequence[str], tasks: Sequence[TaskSpec]) -> None:
        # A job's id may be used again once it is deleted.
        self.address = Address(CONTAINER, f"{job_id}-{secrets.token_hex(4)}/")
        self.metadata = MetadataItem(name=_METADATA, value=str(self.address))
        self._url = f"{OWN_SCHEME}://{self.address}".rstrip("/")
        self._rules = [rule for pattern in patterns for rule in _rules_for(pattern)]
        self._task_count = len(tasks)
        written = tasks.written_ids if isinstance(tasks, TaskList) else (task.id for task in tasks)
        self._ids = {name.lower(): name for name in written}
        # Each task of a sweep has the same parents.
        self._prefixes = lru_cache(self._find_prefixes)

    def open(self, client: Client) -> None:
        """A container exists from its first file on, and parents may leave none."""
        client.request("PUT", Address(CONTAINER, ".keep").route)

    def sending(self, task: _Work) -> _Work:
        files = (
            OutputFile(
                file_pattern=pattern,
                destination=Destination(
                    container=ContainerDestination(container_url=self._url, path=f"{task.id}/{folder}")
                ),
                upload_options=_ALWAYS,
            )
            for pattern, folder in self._rules
        )
        return replace(task, output_files=(*task.output_files, *files))

    def receiving(self, task: TaskSpec) -> TaskSpec:
        if not task.depends_on:
            return task
        prefixes = [f"{self._spelled(parent)}/" for parent in task.depends_on.task_ids]
        prefixes += [prefix for parents in task.depends_on.task_id_ranges for prefix in self._prefixes(parents)]
        files = (ResourceFile(storage_container_url=self._url, blob_prefix=each, file_path=INPUTS) for each in prefixes)
        return replace(task, resource_files=(*files, *task.resource_files))

    def _find_prefixes(self, parents: TaskIdRange) -> list[str]:
        """A long range is named by its ids up to their first digit, which keeps the task small."""
        numbers = range(parents.start, parents.end + 1)
        if parents.prefix is None:
            ids = [name for name in self._ids if name.isdecimal() and int(name) in numbers]
        elif len(numbers) <= self._task_count:
            ids = [self._spelled(parents.name_of(number)) for number in numbers]
        else:
            return [parents.prefix]
        if len(ids) <= _MOST_PARENTS_BY_NAME:
            return [f"{name}/" for name in ids]
        return sorted({name[: len(parents.prefix or "") + 1] for name in ids})

    def _spelled(self, task_id: str) -> str:
        """Ids ignore case, and the names of files do not."""
        if written := self._ids.get(task_id.lower()):
            return written
        sweep, hyphen, number = task_id.rpartition("-")
        return self._ids.get(sweep.lower(), sweep) + hyphen + number


def _rules_for(pattern: str) -> Iterator[tuple[str, str]]:
    """Patterns with the folders for their files, such that each file keeps its path from the working directory."""
    steps = [step for step in pattern.split("/") if step not in ("", ".", "..")]
    fixed = list(takewhile(lambda step: not _VARIES.search(step), steps))
    yield pattern, "".join(f"{step}/" for step in fixed[: len(steps) - 1])
    if fixed == steps:
        # It may name a folder.
        yield f"{pattern.rstrip('/')}/**", "".join(f"{step}/" for step in fixed)


def address_in(job: dict[str, Any]) -> Address | None:
    values = (item["value"] for item in job.get("metadata", ()) if item["name"] == _METADATA)
    return next(map(Address.parse, values), None)


class Fetched(NamedTuple):
    files: int
    # Those that went beside a different file of their name.
    renamed: list[Path]
    # Where the files of earlier tries went, to leave their names to the latest.
    outdated: list[Path]

    def report(self, target: Path, say: Callable[[str], None]) -> None:
        shown = target.relative_to(Path.cwd()) if target.is_relative_to(Path.cwd()) else target
        if not self.files:
            say("No task has left a file that matches the job's outputs.")
            return
        say(f"Outputs: {counted(self.files, 'file')} in {shown}")
        if self.renamed:
            example = self.renamed[0].relative_to(target)
            say(f"Files that were there already are kept. {len(self.renamed)} got a number instead, as in {example}.")
        if self.outdated:
            example = self.outdated[0].relative_to(target)
            say(f"An earlier try's files are kept. {len(self.outdated)} got a number, as in {example}.")


def bring(client: Client, source: Address, target: Path) -> Fetched:
    names = []
    with ignoring("ContainerNotFound"):
        names = [blob["name"] for blob in storage.listing(client, source.container, source.folder)]
    fetched = Fetched(len(names), [], [])
    with using_files():
        if names and not target.exists():
            target.mkdir(parents=True)
            (target / OUTPUTS_MARK).write_text(
                "These are a job's outputs. `batchyard run` does not ship this folder.\n"
            )
        receipts = _Receipts(target / OUTPUTS_MARK)
        for name in names:
            wanted = inside(target, name.removeprefix(source.folder))
            _fetch(client, Address(source.container, name), wanted, receipts, fetched)
    return fetched


class _Receipts:
    """What was fetched into a folder that `run` made, to tell an earlier try's file from one of the user's."""

    def __init__(self, mark: Path) -> None:
        self._mark = mark if _is_plain_file(mark) else None
        self._known = set(mark.read_bytes().splitlines()) if self._mark else set()

    def has(self, file: Address, path: Path) -> bool:
        return _is_plain_file(path) and _receipt(file, path) in self._known

    def add(self, file: Address, path: Path) -> None:
        if self._mark and (receipt := _receipt(file, path)) not in self._known:
            with self._mark.open("ab") as mark:
                mark.write(receipt + b"\n")


def _receipt(file: Address, path: Path) -> bytes:
    with path.open("rb") as content:
        return hashlib.file_digest(content, lambda: hashlib.sha256(file.route.encode())).hexdigest().encode()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _fetch(client: Client, file: Address, wanted: Path, receipts: _Receipts, fetched: Fetched) -> None:
    fresh = wanted.with_name(f".batchyard-{secrets.token_hex(8)}")
    try:
        storage.receive(client, file, fresh)
        if receipts.has(file, wanted) and not filecmp.cmp(fresh, wanted, shallow=False):
            fetched.outdated.append(wanted.replace(_place_for(wanted, wanted, first=2)))
        receipts.add(file, fresh)
        if not (path := _place_for(fresh, wanted)).exists():
            fresh.rename(path)
        if path != wanted:
            fetched.renamed.append(path)
    finally:
        fresh.unlink(missing_ok=True)


def _place_for(content: Path, wanted: Path, first: int = 1) -> Path:
    """The first of a.csv, a.2.csv and so on that is free, or holds the same already."""
    paths = (wanted if n == 1 else wanted.with_name(f"{wanted.stem}.{n}{wanted.suffix}") for n in count(first))
    return next(
        path
        for path in paths
        if not os.path.lexists(path) or (path.is_file() and filecmp.cmp(content, path, shallow=False))
    )
