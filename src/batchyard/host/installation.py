"""Runs this very installation of Batchyard from a task's surroundings, which know nothing of it."""

import os
import shlex
import site
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from batchyard.model.layout import PYTHON_TOOL

# The wrapper of every script imports this module, and pathlib is slow to import.
if TYPE_CHECKING:
    from pathlib import Path

# What decides where an interpreter finds its code. A task's values are meant for the task's own Python.
_IMPORT_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH")
# What every kernel reads of a script's first line.
_LONGEST_SHEBANG = 127
_RUN_MODULE = """\
import runpy
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""


def module_command(module: str) -> list[str]:
    # -P keeps the current directory off the import path, and UTF-8 mode makes names independent of the locale.
    return [sys.executable, "-P", "-X", "utf8", "-m", module]


def with_our_imports(environment: dict[str, str]) -> dict[str, str]:
    theirs = {name: value for name, value in environment.items() if name not in _IMPORT_VARIABLES}
    ours = {name: os.environ[name] for name in _IMPORT_VARIABLES if name in os.environ}
    # A task has another HOME, under which `pip install --user` put nothing.
    return theirs | ours | {"PYTHONUSERBASE": site.getuserbase()}


def python_script(program: str) -> bytes:
    """An executable's text. It imports from where this process does, and leaves the environment to its children."""
    # No shell if possible, as dash drops the variables that hold bash's exported functions.
    start = f"#!{sys.executable} -ISXutf8"
    if len(start.split()) > 2 or len(os.fsencode(start)) > _LONGEST_SHEBANG:
        start = f"#!/bin/sh\n'''exec' {shlex.quote(sys.executable)} -ISXutf8 \"$0\" \"$@\"\n' '''"
    # Without `site`, nothing else would find an editable installation.
    package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    path = list(dict.fromkeys((*filter(os.path.isabs, sys.path), package)))
    return os.fsencode(f"{start}\nimport sys\nsys.path[:] = {path!a}\n{program}")


def provide_tools(directory: "Path") -> None:
    """See to it that the directory holds our commands, whatever earlier agents or tasks left there."""
    lines = [
        "#!/bin/sh",
        f"unset {' '.join(_IMPORT_VARIABLES)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in with_our_imports({}).items()),
        f'exec {shlex.join(module_command("batchyard"))} "$@"\n',
    ]
    _provide(directory / "batchyard", os.fsencode("\n".join(lines)))
    _provide(directory / PYTHON_TOOL, python_script(_RUN_MODULE))


def _provide(command: "Path", script: bytes) -> None:
    with suppress(OSError):
        if command.is_file() and os.access(command, os.X_OK) and command.read_bytes() == script:
            return
    command.parent.mkdir(exist_ok=True)
    draft = command.with_name(".draft")
    draft.unlink(missing_ok=True)
    draft.write_bytes(script)
    draft.chmod(0o755)
    draft.replace(command)
