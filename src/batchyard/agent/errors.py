"""Turns the operating system's refusals into Batch's failureInfo."""

import errno
import os
import re
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from batchyard.model.errors import shorten
from batchyard.model.records import OUT_OF_MEMORY, Detail, Failure
from batchyard.model.sizes import format_bytes

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

# The kernel reads no more of a #! line.
_LONGEST_SHEBANG = 256


class RefusalError(Exception):
    """An order cannot be carried out."""

    def __init__(self, code: str, message: str, *, category: str = "usererror") -> None:
        super().__init__(message)
        self.failure = Failure(code=code, message=message, category=category)

    @classmethod
    def of(cls, failure: Failure) -> Self:
        refusal = cls(failure.code, failure.message)
        refusal.failure = failure
        return refusal


def directory_failure(error: OSError, action: str, parts: Sequence[str]) -> Failure:
    code = "DiskFull" if error.errno in NO_ROOM else "ResourceDirectoryCreateFailed"
    message = f"Cannot {action} the directory {shorten('/'.join(parts))!r}: {error.strerror}."
    return Failure(code=code, message=message, category="servererror")


def output_failure(number: int) -> Failure:
    code = "DiskFull" if number in NO_ROOM else "OutputWriteFailed"
    message = f"The task's output could not be written to its node's disk: {os.strerror(number)}."
    return Failure(code=code, message=message, category="servererror")


def entry_failure(error: OSError, working: str) -> Failure:
    message = f"The working directory {working!r} cannot be entered: {error.strerror}."
    return Failure(code="WorkingDirectoryNotFound", message=message)


def memory_failure(limit: int, peak: int) -> Failure:
    message = f"The task was killed at its memory limit of {format_bytes(limit)}. Its peak was {format_bytes(peak)}."
    details = (Detail(name="Limit", value=str(limit)), Detail(name="Peak", value=str(peak)))
    return Failure(code=OUT_OF_MEMORY, message=message, details=details)


def command_failure(error: OSError | ValueError, arguments: Sequence[str], working: str, uid: int | None) -> Failure:
    """It names no folder of PATH, whose value may be the submitter's. `uid` is None for the agent's own user."""
    program = arguments[0] if arguments else ""
    if isinstance(error, OSError) and error.filename == working != program:
        return entry_failure(error, working)
    name = repr(shorten(program))
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        cause = error.strerror if isinstance(error, OSError) else str(error)
        if isinstance(error, OSError) and error.errno == errno.ENOEXEC:
            cause = f"{cause} (a script needs a #! line)"
        elif isinstance(error, PermissionError) and _lacks_execute_bits(program, working, uid):
            cause = f"{cause} (it is not executable; see chmod +x)"
    elif error.filename and _is_program(found := os.path.join(working, error.filename)):
        # This is where the launch found it. To search PATH again would look where only root may.
        cause = _missing_interpreter(found, uid)
    else:
        where = "does not exist" if "/" in program else "is not on the task's PATH"
        message = f"The program {name} {where}.{_likely_slip(program, working)}"
        return Failure(code="CommandProgramNotFound", message=message)
    return Failure(code="CommandLaunchFailed", message=f"The program {name} cannot be started: {cause}.")


def _lacks_execute_bits(program: str, working: str, uid: int | None) -> bool:
    """Of another account's file it tells nothing, as that may lie in a folder which is closed to the user."""
    with suppress(OSError):
        status = os.stat(os.path.join(working, program))
        is_own_file = stat.S_ISREG(status.st_mode) and uid in (None, status.st_uid)
        return "/" in program and is_own_file and not status.st_mode & 0o111
    return False


def _likely_slip(program: str, working: str) -> str:
    """The habits of a shell's user, as a sentence to append."""
    # A link is not followed, as it may lead where the user cannot look.
    path = os.path.join(working, program)
    if "/" not in program and (os.path.islink(path) or os.path.isfile(path)):
        return f" For the file in the working directory, write {shorten('./' + program)!r}."
    if re.match(r"[A-Za-z_]\w*=", program):
        return " There is no shell: to set a variable, put env before it."
    if " " in program and "/" not in program.partition(" ")[0]:
        return " There is no shell: give each word as an argument, or put sh -c before the quoted command."
    return ""


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _missing_interpreter(program: str, uid: int | None) -> str:
    line = b""
    with suppress(OSError), open(os.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        # The path may by now lead to a file that is closed to the user.
        if uid in (None, os.fstat(file.fileno()).st_uid):
            line = file.readline(_LONGEST_SHEBANG)
    if not line.startswith(b"#!") or not (words := line[2:].split()):
        return "its interpreter or dynamic loader does not exist"
    if len(words) == 1 and line.endswith(b"\r\n"):
        return "its interpreter does not exist, as its #! line ends in CRLF. Save it with Unix line ends"
    return f"its interpreter does not exist (its #! line names {words[0].decode(errors='replace')!r})"
