"""Answers the questions in model/protocol/folders.py."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

from batchyard.agent.errors import RefusalError
from batchyard.agent.files.users import find_user, own_name
from batchyard.host import linux
from batchyard.host.folders import checking
from batchyard.model.protocol.file_requests import FileReply
from batchyard.model.protocol.folders import CheckFolder, CheckMount, FolderReply, FolderRequest, MarkFolder

# A hung mount holds each for some seconds, which must not keep logs and files from being served.
_THREADS = 32
_MOST_MARKS = 32


class FolderRequests:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "folders")
        # By proof.
        self._marks: dict[str, checking.Mark] = {}

    def answer(self, request: FolderRequest) -> asyncio.Future[FileReply]:
        return asyncio.get_running_loop().run_in_executor(self._threads, self._answer, request)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _answer(self, request: FolderRequest) -> FileReply:
        try:
            if isinstance(request, CheckFolder):
                return FileReply(folder=_check(request))
            if isinstance(request, CheckMount):
                identity = _identity(request.task_user)
                return FileReply(folder=checking.look(request.folder, request.proof, "", identity, as_submitter=False))
            if isinstance(request, MarkFolder):
                return FileReply(folder=self._mark(request))
            self._unmark(request.proof)
            return FileReply()
        except RefusalError:
            return FileReply(folder=FolderReply(problem="the task user does not exist"))
        except OSError as error:
            return FileReply(error="ServerBusy", reason=f"The folder cannot be checked now: {error.strerror}.")

    def _mark(self, request: MarkFolder) -> FolderReply:
        # A server that went away has not asked for the end of its marks.
        for proof in list(self._marks)[:-_MOST_MARKS]:
            self._unmark(proof)
        mark = checking.Mark(request.path, request.inode, _identity(request.task_user))
        if mark.proof:
            self._marks[mark.proof] = mark
        else:
            mark.remove()
        return FolderReply(proof=mark.proof)

    def _unmark(self, proof: str) -> None:
        if mark := self._marks.pop(proof, None):
            mark.remove()


def _check(request: CheckFolder) -> FolderReply:
    submitter, identity = request.submitter, _identity(request.task_user)
    uid, name = identity[0] if identity else os.geteuid(), request.task_user or own_name()
    # Each of two machines gives the id 1000 to its first user. Under one kernel, the id is the user.
    names_differ = name != submitter.user and linux.kernel_boot() != submitter.folder.kernel
    if str(uid) != submitter.uid or names_differ:
        return FolderReply(problem=f"tasks run as another user, {name} with the id {uid}")
    return checking.look(submitter.folder, request.proof, request.known_inode, identity)


def _identity(task_user: str | None) -> tuple[int, ...]:
    user = None if task_user is None else find_user(task_user)
    return () if user is None else (user.uid, user.gid, *user.groups)
