"""Sends standard input and the window's size to a terminal in a task."""

import os
import select
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from batchyard.cli.interactive import tty
from batchyard.client.datadir import Credentials
from batchyard.client.errors import ClientError, is_outage
from batchyard.client.http import Client
from batchyard.client.terminals import RemoteTerminal
from batchyard.model.specs.terminals import LEASE_SECONDS

_MOST_BYTES = 256 * 1024
_SECONDS_BETWEEN_RENEWALS = LEASE_SECONDS / 8
_SECONDS_BEFORE_RECONNECTING = 0.2


class Sender:
    """A thread of its own, so that keys arrive and the lease is renewed while output waits for its reader."""

    def __init__(self, remote: RemoteTerminal, credentials: Callable[[], Credentials], *, is_tty: bool) -> None:
        self._remote = remote
        self._credentials = credentials
        self._is_tty = is_tty
        self._offset = 0
        self._unsent = b""
        # If standard input was closed at the start, its descriptor may by now be one of our connections.
        self._has_input = sys.stdin is not None
        self._closed = threading.Event()
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)

    def __enter__(self) -> Self:
        threading.Thread(target=self._keep_sending, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._waker.close()

    def wake(self) -> None:
        """Have the window's size sent again. A signal handler may call this."""
        with suppress(OSError):
            self._waker.send(b".")

    def _keep_sending(self) -> None:
        with self._woken:
            while not self._closed.is_set():
                try:
                    # The server may have come back at another address, which the main thread finds.
                    with Client(self._credentials()) as client:
                        self._send(client)
                    return
                except ClientError as error:
                    if not is_outage(error):
                        return  # The main thread is refused too, and says why.
                self._closed.wait(_SECONDS_BEFORE_RECONNECTING)

    def _send(self, client: Client) -> None:
        while not self._closed.is_set():
            if self._is_tty and not self._has_input:
                # The terminal has closed, and no signal may tell so.
                self._remote.close(client)
                return
            window = tty.window() if self._is_tty else None
            taken = self._remote.write(client, self._offset, self._unsent, is_last=not self._has_input, window=window)
            self._unsent, self._offset = self._unsent[taken - self._offset :], taken
            if not self._unsent:
                self._wait()

    def _wait(self) -> None:
        sources = [self._woken.fileno(), *([tty.STDIN] if self._has_input else [])]
        ready, _, _ = select.select(sources, [], [], _SECONDS_BETWEEN_RENEWALS)
        if self._woken.fileno() in ready:
            self._woken.recv(_MOST_BYTES)
        elif ready:
            try:
                self._unsent = os.read(tty.STDIN, _MOST_BYTES)
            except BlockingIOError:
                return
            except OSError:
                self._unsent = b""
            self._has_input = bool(self._unsent)
