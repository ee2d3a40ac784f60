"""Makes sure, before a launch in place, that its path still leads to the folder for which the machine was checked."""

import asyncio
import os
import threading
from concurrent.futures import Future

from batchyard.agent.errors import RefusalError
from batchyard.host.folders import checking
from batchyard.model.records import FOLDER_LOST


class FolderGuard:
    def __init__(self) -> None:
        # The launches in one folder share a look, so a hung mount holds one thread.
        self._looks: dict[str, Future[int]] = {}

    async def require(self, path: str, inode: str) -> None:
        """Raises RefusalError."""
        if (look := self._looks.get(path)) is None:
            look = self._looks[path] = Future()
            look.set_running_or_notify_cancel()
            # A pool's thread that never returns would keep the agent from exiting.
            threading.Thread(target=self._look, args=(path, look), name="folder", daemon=True).start()
        try:
            async with asyncio.timeout(checking.ANSWER_SECONDS):
                if str(await asyncio.wrap_future(look)) == inode:
                    return
            problem = "is another folder now"
        except PermissionError:
            # NFS often shuts root out where the task's user may enter.
            return
        except OSError as error:
            problem = f"cannot be entered ({error.strerror})" if error.strerror else "does not answer"
        raise RefusalError(FOLDER_LOST, f"The task did not start, because on its machine {path} {problem}.")

    def _look(self, path: str, look: Future[int]) -> None:
        try:
            try:
                # Unlike stat, open makes NFS ask its server.
                folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    inode = os.fstat(folder).st_ino
                finally:
                    os.close(folder)
            finally:
                self._looks.pop(path)
        except OSError as error:
            look.set_exception(error)
        else:
            look.set_result(inode)
