"""An output file's `filePattern`: which files it matches, and what their blobs are called.

The standard library's glob will not do, as its `**` follows links in circles and it hides a folder that it cannot read.
"""

import errno
import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatchcase
from posixpath import join, normpath

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)
_WILDCARD = re.compile(r"[*?]|\[(?:!.|[^!])[^\]]*\]", re.DOTALL)
_ESCAPED = re.compile(r"\[([*?[])\]")
_ANY_DEPTH = "**"


class Pattern:
    """A leading `..` means the task's directory, also where the working directory lies elsewhere."""

    def __init__(
        self, text: str, working_directory: str, environment: Mapping[str, str], task_directory: str = ""
    ) -> None:
        text = _expand(text, environment)
        steps = _steps(text)
        if task_directory and steps[:1] == [".."] and not text.startswith("/"):
            working_directory, steps = task_directory, steps[1:]
        fixed = next((at for at, step in enumerate(steps) if _is_wild(step)), len(steps))
        self._start = join("/" if text.startswith("/") else working_directory, *map(_unescape, steps[:fixed]))
        self._steps = steps[fixed:] + (["*"] if steps[-1:] == [_ANY_DEPTH] else [])

    def files(self, on_error: Callable[[OSError], None]) -> Iterator[str]:
        """Plain files and links to them, each once."""
        seen: set[tuple[str, int]] = set()
        pending = [(self._start, 0)]
        while pending:
            path, depth = place = pending.pop()
            if place in seen:
                continue
            seen.add(place)
            try:
                if depth < len(self._steps):
                    pending.extend(reversed(self._onward(path, depth)))
                elif stat.S_ISREG(os.stat(path).st_mode):
                    yield path
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                    on_error(error)

    def blob_name(self, file: str, path: str, prefix: str) -> str:
        """`path` is the destination's: a whole name for a pattern without wildcards, and else a folder."""
        if self._steps:
            name = file.removeprefix(self._start)
        elif not path or path.endswith("/"):
            name = os.path.basename(file)
        else:
            path, _, name = path.rpartition("/")
        return "/".join(step for step in f"{path}/{prefix}{name.lstrip('/')}".split("/") if step not in ("", "."))

    def _onward(self, folder: str, depth: int) -> list[tuple[str, int]]:
        """The paths to look at next, each with the number of steps that it has matched."""
        step = self._steps[depth]
        if not _is_wild(step):
            return [(join(folder, _unescape(step)), depth + 1)]
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if step.startswith(".") or not entry.name.startswith(".")]
        visible.sort(key=lambda entry: entry.name)
        if step == _ANY_DEPTH:
            return [
                (folder, depth + 1),
                *((each.path, depth) for each in visible if each.is_dir(follow_symlinks=False)),
            ]
        return [(entry.path, depth + 1) for entry in visible if fnmatchcase(entry.name, step)]


class OutputPattern:
    """One of a job's `outputs`, which is tested against paths. A folder that matches brings all that it holds."""

    def __init__(self, text: str, working_directory: str, environment: Mapping[str, str]) -> None:
        text = f"{_expand(text, environment)}/".removeprefix(f"{glob.escape(working_directory)}/")
        self._steps = _steps(normpath(text))
        self.leads_outside = text.startswith("/") or self._steps[:1] == [".."]
        if self._steps[-1:] == [_ANY_DEPTH]:
            self._steps.append("*")

    def covers(self, path: str) -> bool:
        """Whether the path matches, or a folder above it."""
        steps, reached = self._steps, {0}
        for name in path.split("/"):
            if len(steps) in reached or not reached:
                break
            onward, pending = set(), list(reached)
            for at in pending:
                if steps[at] == _ANY_DEPTH:
                    pending.append(at + 1)
                    if not name.startswith("."):
                        onward.add(at)
                elif (steps[at].startswith(".") or not name.startswith(".")) and fnmatchcase(name, steps[at]):
                    onward.add(at + 1)
            reached = onward
        return len(steps) in reached


def _steps(text: str) -> list[str]:
    return [step for step in text.split("/") if step not in ("", ".")]


def _expand(text: str, environment: Mapping[str, str]) -> str:
    """An unknown variable is left as it is. Batch's own name real paths, so a bracket in them is no wildcard."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        found = environment.get(name, match[0])
        return glob.escape(found) if name.startswith("AZ_BATCH_") else found

    return _VARIABLE.sub(value, text)


def _is_wild(step: str) -> bool:
    return any(not _ESCAPED.fullmatch(match[0]) for match in _WILDCARD.finditer(step))


def _unescape(step: str) -> str:
    return _ESCAPED.sub(r"\1", step)
