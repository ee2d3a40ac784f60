"""The fork server: python -m batchyard.agent.shim LOCK GRACE CGROUP.

Its stdin is a socket from the agent, on which each message carries the socket for a new shim. The shims share the
lock that the descriptor LOCK holds, so the next agent can tell when all are gone.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from batchyard.agent.shim import cgroups
from batchyard.agent.shim.protocol import MAIN, Refused, encode
from batchyard.agent.shim.reaping import Descendants, become_subreaper
from batchyard.agent.shim.shim import Shim

_KILL_AGAIN_MILLISECONDS = 100


class ForkServer:
    """It inherits the processes of a shim that is killed, and kills those in turn.

    It keeps each shim's socket open until then, so the agent sees the socket's end only when nothing is left.
    """

    def __init__(self, grace: float, tree: str) -> None:
        self._grace = grace
        self._tree = tree
        self._agent = socket.socket(fileno=0)
        self._exits = become_subreaper(b"batchyard-fork")
        # The sockets, by their shims' pids.
        self._living: dict[int, int] = {}
        self._dead: dict[int, int] = {}
        self._has_strays = False
        self._highest_descriptor = 0

    def serve(self) -> None:
        poll, is_connected = select.poll(), True
        poll.register(self._agent, select.POLLIN)
        poll.register(self._exits, select.POLLIN)
        while is_connected or self._living or self._dead:
            for descriptor, _ in poll.poll(_KILL_AGAIN_MILLISECONDS if self._has_strays else None):
                if descriptor == self._exits:
                    os.read(descriptor, 4096)
                    continue
                data, sockets, _, _ = socket.recv_fds(self._agent, 1, 1)
                for each in sockets:
                    self._fork(each)
                if not (is_connected := bool(data)):
                    poll.unregister(self._agent)
            self._reap()
            self._bury()

    def _fork(self, connection: int) -> None:
        self._highest_descriptor = max(self._highest_descriptor, connection, self._exits)
        try:
            pid = os.fork()
        except OSError as error:
            with suppress(ConnectionError):
                os.write(connection, encode(Refused(MAIN, error.errno, error.strerror or "", retires=True)))
            os.close(connection)
            return
        if not pid:
            self._become_shim(connection)
        self._living[pid] = connection

    def _become_shim(self, connection: int) -> NoReturn:
        try:
            os.dup2(connection, self._agent.fileno())
            os.closerange(3, self._highest_descriptor + 1)
            Shim(socket.socket(fileno=self._agent.detach()), self._tree, self._grace).serve()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(1)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = child
                if pid in self._living and os.WIFSTOPPED(status):
                    # It could not end its launch.
                    os.kill(pid, signal.SIGCONT)
                elif pid in self._living:
                    self._dead[pid] = self._living.pop(pid)
                    self._has_strays |= status != 0

    def _bury(self) -> None:
        paths = [path for pid in self._dead for path in cgroups.of_shim(self._tree, pid)] if self._tree else []
        if self._has_strays:
            for path in paths:
                cgroups.kill(path)
            strays = Descendants(spared=self._living)
            strays.kill()
            self._has_strays = bool(strays.pids)
        if not self._has_strays:
            for path in paths:
                cgroups.remove(path)
            while self._dead:
                os.close(self._dead.popitem()[1])


if __name__ == "__main__":
    lock, grace, tree = sys.argv[1:]
    # A shim keeps its standard streams alone, and a task gets others in their place.
    os.dup2(int(lock), 1)
    os.close(int(lock))
    # A collection would write to every page that the shims share.
    gc.freeze()
    ForkServer(float(grace), tree).serve()
