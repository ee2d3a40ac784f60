"""The keys at the top of a job file: how and when its job runs, in which folder, and what comes back."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from batchyard.cli.jobfile.shapes import under
from batchyard.model.errors import PropertyError, shorten
from batchyard.model.specs import wire
from batchyard.model.specs.containers import ImageName
from batchyard.model.specs.fields import Id, Name, duration
from batchyard.model.specs.runs import JobSecrets, RunSettings
from batchyard.model.times import DAY


class JobFileSettings(wire.Spec, frozen=True, kw_only=True):
    clean_env: bool = False
    grace: Annotated[str, duration(longest=DAY)] | None = None
    after: tuple[Id, ...] = ()
    after_any: tuple[Id, ...] = ()
    notify: str | None = None
    image: ImageName | None = None

    def check(self) -> None:
        wire.decode(RunSettings, {"after": [{"jobId": job} for job in (*self.after, *self.after_any)]})
        try:
            wire.decode(JobSecrets, {"notifyUrl": self.notify})
        except PropertyError as error:
            raise PropertyError("notify", error.problem) from None


def read_settings(content: dict[str, Any]) -> JobFileSettings:
    return wire.decode(JobFileSettings, {key: content.get(key) for key in JobFileSettings.__struct_encode_fields__})


@dataclass(frozen=True)
class OutputPatterns:
    # Relative to each task's working directory.
    patterns: tuple[str, ...]
    # An absolute path, or None if the user named no folder.
    to: Path | None


class _Wanted(wire.Spec, frozen=True, kw_only=True):
    patterns: tuple[Name, ...]
    to: Name | None = None


def read_cwd(content: dict[str, Any], folder: Path) -> Path | None:
    if content.get("cwd") is None:
        return None
    for key in ("files", "outputs", "ship"):
        if content.get(key) not in (None, []):
            problem = "cannot be combined with cwd, where tasks read and write the folder itself"
            raise PropertyError(key, f"{problem}; leave out one of the two")
    with under("cwd"):
        return _existing_folder(content["cwd"], folder)


def read_files(given: str | None, folder: Path) -> Path | None:
    with under("files"):
        return None if given is None else _existing_folder(given, folder)


def read_ship(given: object, folder: Path) -> tuple[Path, ...]:
    if not isinstance(given, list | None):
        raise PropertyError("ship", "expected a path or a list of paths")
    for position, text in enumerate(given or ()):
        if not text or not os.path.lexists(_local(text, folder)):
            raise PropertyError(("ship", position), f"there is no file or folder {shorten(text or '')} in {folder}")
    return tuple(_local(text, folder) for text in given or ())


def read_outputs(given: object, folder: Path) -> OutputPatterns | None:
    if given is None:
        return None
    with under("outputs"):
        wanted = wire.decode(_Wanted, given)
        for position, pattern in enumerate(wanted.patterns):
            if pattern.startswith("/") or not pattern.isprintable():
                problem = "expected a pattern in the task's working directory, such as results/*.csv"
                raise PropertyError(("patterns", position), problem)
        to = _local(wanted.to, folder) if wanted.to else None
        if to and os.path.lexists(to) and not os.path.isdir(to):
            raise PropertyError("to", f"{to} is not a folder")
    return OutputPatterns(wanted.patterns, to) if wanted.patterns else None


def _existing_folder(given: str, folder: Path) -> Path:
    path = _local(given, folder)
    if not given or not os.path.isdir(path):
        raise ValueError(f"expected a folder, such as . for the job file's own; {shorten(str(path))} is none")
    return path


def _local(text: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(text)))
