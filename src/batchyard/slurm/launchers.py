"""The small executable files by which the commands are found on a PATH."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from batchyard.slurm.main import COMMANDS

MARK = b"# Made by `batchyard slurm install`. It talks to Batchyard, not to Slurm."

# The caller's variables are meant for its job, so they reach the command unchanged, and -I keeps Python from
# obeying them. -S saves the time that `site` takes, which is why the import path is spelled out.
_PROGRAM = "import sys; sys.path[:] = {path!r}; from batchyard.slurm.main import main; sys.exit(main(sys.argv[1:]))"


def launcher(command: str) -> bytes:
    package_parent = str(Path(__file__).parents[2])
    path = [each for each in dict.fromkeys((*sys.path[0 if sys.flags.safe_path else 1 :], package_parent)) if each]
    program = _PROGRAM.format(path=[os.path.abspath(each) for each in path])
    line = shlex.join((sys.executable, "-I", "-S", "-X", "utf8", "-c", program, command))
    return b'#!/bin/sh\n%b\nexec %b "$@"\n' % (MARK, os.fsencode(line))


def provide(folder: Path) -> None:
    """For a folder of Batchyard's own, in which others may be doing the same."""
    folder.mkdir(parents=True, exist_ok=True)
    for command in COMMANDS:
        write(folder / command)


def write(path: Path) -> None:
    content = launcher(path.name)
    with suppress(OSError):
        if path.read_bytes() == content and os.access(path, os.X_OK):
            return
    draft = path.with_name(f".{path.name}-{os.urandom(8).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as file:
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
