"""The keys `files` and `outputs`: which local folder goes to the nodes, and what comes back."""

import os
from dataclasses import dataclass
from pathlib import Path

from batchyard.cli.jobfile.shapes import under
from batchyard.model import wire
from batchyard.model.errors import PropertyError, shorten
from batchyard.model.fields import Name


@dataclass(frozen=True)
class Outputs:
    # Relative to each task's working directory.
    patterns: tuple[str, ...]
    # An absolute path, or None if the user named no folder.
    to: Path | None


class _Wanted(wire.Spec, frozen=True, kw_only=True):
    patterns: tuple[Name, ...]
    to: Name | None = None


def read_files(given: str | None, folder: Path) -> Path | None:
    if given is None:
        return None
    with under("files"):
        path = _local(given, folder)
        if not given or not os.path.isdir(path):
            raise ValueError(f"expected a folder, such as . for the job file's own; {shorten(str(path))} is none")
    return path


def read_outputs(given: object, folder: Path) -> Outputs | None:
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
    return Outputs(wanted.patterns, to) if wanted.patterns else None


def _local(text: str, folder: Path) -> Path:
    return Path(os.path.normpath(folder / os.path.expanduser(text)))
