"""Runs this very installation of Batchyard from a task's surroundings, which know nothing of it."""

import os
import shlex
import site
import sys
from contextlib import suppress
from pathlib import Path

# What decides where an interpreter finds its code. A task's values are meant for the task's own Python.
_IMPORT_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "LD_LIBRARY_PATH")


def module_command(module: str) -> list[str]:
    # -P keeps the current directory off the import path, and UTF-8 mode makes names independent of the locale.
    return [sys.executable, "-P", "-X", "utf8", "-m", module]


def with_our_imports(environment: dict[str, str]) -> dict[str, str]:
    theirs = {name: value for name, value in environment.items() if name not in _IMPORT_VARIABLES}
    ours = {name: os.environ[name] for name in _IMPORT_VARIABLES if name in os.environ}
    # A task has another HOME, under which `pip install --user` put nothing.
    return theirs | ours | {"PYTHONUSERBASE": site.getuserbase()}


def provide_tools(directory: Path) -> None:
    """See to it that the directory holds a `batchyard` command, whatever earlier agents or tasks left there."""
    lines = [
        "#!/bin/sh",
        f"unset {' '.join(_IMPORT_VARIABLES)}",
        *(f"export {name}={shlex.quote(value)}" for name, value in with_our_imports({}).items()),
        f'exec {shlex.join(module_command("batchyard"))} "$@"\n',
    ]
    script, command = os.fsencode("\n".join(lines)), directory / "batchyard"
    with suppress(OSError):
        if command.is_file() and os.access(command, os.X_OK) and command.read_bytes() == script:
            return
    directory.mkdir(exist_ok=True)
    draft = directory / ".draft"
    draft.unlink(missing_ok=True)
    draft.write_bytes(script)
    draft.chmod(0o755)
    draft.replace(command)
