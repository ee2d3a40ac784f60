"""Puts the commands into a folder of the user's, and takes them out again."""

import os
import shutil
from pathlib import Path

from batchyard.host.installation import python_script
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.main import COMMANDS

_MARK = "# Made by `batchyard slurm install`. It talks to Batchyard, not to Slurm."
_PROGRAM = "{mark}\nfrom batchyard.slurm.main import main\nsys.exit(main([{command!r}, *sys.argv[1:]]))\n"
_LONGEST_FILE = 1024 * 1024


def install(folder: Path) -> list[str]:
    """All of the commands or none. Only those that an earlier call wrote are renewed. Returns warnings."""
    paths = [folder / command for command in COMMANDS]
    if taken := [path.name for path in paths if os.path.lexists(path) and not _is_ours(path)]:
        raise SlurmError(f"{folder} already has {', '.join(taken)}, so nothing was installed. Choose another folder")
    drafts = {path: path.with_name(f".{path.name}-{os.urandom(8).hex()}") for path in paths}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for path, draft in drafts.items():
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as file:
                    file.write(python_script(_PROGRAM.format(mark=_MARK, command=path.name)))
            for path, draft in drafts.items():
                draft.replace(path)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)
    except OSError as error:
        raise SlurmError(f"cannot write to {folder}: {error.strerror}") from None
    return _warnings(folder)


def uninstall(folder: Path) -> list[str]:
    """Returns the names of what was removed."""
    ours = [command for command in COMMANDS if _is_ours(folder / command)]
    try:
        for command in ours:
            (folder / command).unlink()
    except OSError as error:
        raise SlurmError(f"cannot remove {error.filename}: {error.strerror}") from None
    return ours


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(_LONGEST_FILE).splitlines()


def _warnings(folder: Path) -> list[str]:
    entries = [os.path.realpath(entry) for entry in os.get_exec_path()]
    own = os.path.realpath(folder)
    warnings = [] if own in entries else [f"{folder} is not on your PATH. Add it, so that programs find the commands."]
    for position, entry in enumerate(entries):
        found = (shutil.which(command, path=entry) for command in COMMANDS)
        if other := next((path for path in found if path and not _is_ours(Path(path).resolve())), None):
            if own in entries[position:]:
                return [*warnings, f"{other} comes first on your PATH, so programs will go on using that Slurm."]
            verb = "now shadow" if own in entries else "would shadow"
            return [
                *warnings,
                f"These commands {verb} another Slurm's, such as {other}. Its jobs would go to Batchyard.",
            ]
    return warnings
