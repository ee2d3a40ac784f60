"""Tells what git would ignore in a folder, whether or not that is in a repository."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from platformdirs import user_config_path

from batchyard.cli.errors import InputError
from batchyard.cli.files.ignore_patterns import LARGEST_FILE, IgnorePatterns

IGNORED = "git ignores it"
IGNORED_GLOBALLY = "git ignores it globally"

_GIT_SECONDS = 30


class _File(NamedTuple):
    # The folder that its patterns start from, with a slash at the end.
    base: str
    patterns: IgnorePatterns
    reason: str


@dataclass(frozen=True)
class IgnoreRules:
    # From the weakest to the strongest.
    files: tuple[_File, ...] = ()

    @classmethod
    def above(cls, root: Path) -> Self:
        """The user's own, and those of the repository around the folder unless they ignore that very folder."""
        users, chain = _users_file(root), [root, *root.parents]
        top = next((depth for depth, folder in enumerate(chain) if os.path.lexists(folder / ".git")), None)
        if top is not None:
            rules = cls()._adding(users, chain[top], IGNORED_GLOBALLY)
            rules = rules._adding(chain[top] / ".git" / "info" / "exclude", chain[top], IGNORED)
            for folder in reversed(chain[1 : top + 1]):
                rules = rules.entering(folder)
            if not any(rules._from_above(folder).reason_to_ignore(f"{folder}/") for folder in chain[:top]):
                return rules
        return cls()._adding(users, root, IGNORED_GLOBALLY)

    def entering(self, folder: Path) -> Self:
        return self._adding(folder / ".gitignore", folder, IGNORED)

    def reason_to_ignore(self, path: str) -> str | None:
        """The deepest file that has a word to say decides. A folder's path ends in a slash."""
        for base, patterns, reason in reversed(self.files):
            if (is_ignored := patterns.ignores(os.fsencode(path.removeprefix(base)))) is not None:
                return reason if is_ignored else None
        return None

    def _from_above(self, folder: Path) -> Self:
        return type(self)(tuple(file for file in self.files if Path(file.base) in folder.parents))

    def _adding(self, file: Path | None, folder: Path, reason: str) -> Self:
        if file is None or not os.path.isfile(file):
            return self
        try:
            with file.open("rb") as opened:
                patterns = IgnorePatterns(opened.read(LARGEST_FILE + 1))
        except ValueError as fault:
            raise InputError(f"{file}: {fault}") from None
        return type(self)((*self.files, _File(os.path.join(folder, ""), patterns, reason)))


def _users_file(root: Path) -> Path | None:
    """Only git knows all the places that may set core.excludesFile. Without git, the default is still meant."""
    with suppress(OSError, subprocess.SubprocessError):
        question = ["git", "config", "--null", "--path", "--get", "core.excludesFile"]
        answer = subprocess.run(
            question, cwd=root, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=_GIT_SECONDS
        )
        return root / os.fsdecode(answer.stdout.removesuffix(b"\0"))
    with suppress(RuntimeError):  # A user without a home has no such file.
        return user_config_path("git") / "ignore"
    return None
