"""Compares what this host sees of a folder with another host's description of it."""

import os
import select
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from batchyard.host import linux
from batchyard.host.folders import describing, probe
from batchyard.model.protocol.folders import FolderReply
from batchyard.model.specs.runs import OTHER_FOLDER, UNPROVEN_FOLDER, SubmittedFolder

# Long enough for an automounter.
ANSWER_SECONDS = 8.0
_SECONDS_TO_END = 2.0
_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8")


def describe(folder: Path) -> SubmittedFolder:
    """Raises OSError."""
    return msgspec.convert(describing.describe(folder), SubmittedFolder)


def look(
    folder: SubmittedFolder, proof: str, known_inode: str, identity: Sequence[int] = (), *, as_submitter: bool = True
) -> FolderReply:
    """`known_inode` is the folder's on this host, if that has passed before. `identity` is a uid, a gid and groups."""
    with _Probe("look", folder.path, proof, identity) as process:
        try:
            device, inode, *flags = process.answer().split()
        except _NoAnswerError as fault:
            return FolderReply(problem=str(fault))
    is_owned, is_writable, is_proven = (flag == "1" for flag in flags)
    # Under one running kernel a device and an inode name one folder. Between two, even equal numbers mean nothing.
    is_identical = (linux.kernel_boot(), device, inode) == (folder.kernel, folder.device, folder.inode)
    if not (is_identical or is_proven or inode == known_inode):
        if proof.startswith("/"):
            return FolderReply(problem=OTHER_FOLDER)
        return FolderReply(problem=UNPROVEN_FOLDER, needs_proof=not proof)
    if as_submitter and is_owned != folder.is_owned:
        return FolderReply(problem="the file system takes its tasks for another user")
    if as_submitter and folder.is_writable and not is_writable:
        return FolderReply(problem="the folder is read-only")
    return FolderReply(inode=inode)


class Mark:
    """Something in a folder for other hosts to find. It goes at `remove`, or when this process ends in any way."""

    def __init__(self, path: str, inode: str, identity: Sequence[int] = ()) -> None:
        self._probe = _Probe("mark", path, inode, identity)
        # Empty if the folder can be neither written to nor locked, or is not the one with that inode.
        self.proof = ""
        with suppress(_NoAnswerError):
            self.proof = self._probe.answer()

    def remove(self) -> None:
        self._probe.end()


class _NoAnswerError(Exception):
    pass


class _Probe:
    def __init__(self, action: str, path: str, argument: str, identity: Sequence[int]) -> None:
        command = [*_PYTHON, probe.__file__, action, path, argument, *map(str, identity)]
        # In a session of its own, it outlives a Ctrl-C for long enough to remove its marker.
        self._process = subprocess.Popen(
            command,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def __enter__(self) -> "_Probe":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def answer(self) -> str:
        assert self._process.stdout is not None
        poll = select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        if not poll.poll(ANSWER_SECONDS * 1000):
            # One that is making a marker removes it if its mount ever answers again.
            self._process.terminate()
            raise _NoAnswerError(f"the folder does not answer within {ANSWER_SECONDS:g} seconds")
        line = self._process.stdout.readline().decode().removesuffix("\n")
        if not line or line.startswith("error "):
            cause = os.strerror(int(line.split()[1])) if line else "the check was killed"
            raise _NoAnswerError(f"the folder cannot be entered ({cause})")
        return line

    def end(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
