"""A real server in a child process. Running it needs only the standard library, so any environment can use it."""

import contextlib
import copy
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.waiting import wait_for


class ServerProcess:
    """As a context manager it starts the server, and on the way out ends all that belongs to it."""

    account = "batchyard"
    user = "admin"

    def __init__(self, data, *flags):
        self.data = Path(data).resolve()
        self.flags = [str(flag) for flag in flags]
        self.log = self.data.with_name(f"{self.data.name}.log")
        self.endpoint = None
        self.key = None
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    @property
    def environment(self):
        return {
            "AZURE_BATCH_ENDPOINT": self.endpoint,
            "AZURE_BATCH_ACCOUNT": self.account,
            "AZURE_BATCH_ACCESS_KEY": self.key,
        }

    @property
    def storage_key(self):
        from batchyard.model.tokens import storage_key_of

        return storage_key_of(self.key)

    @property
    def storage_connection_string(self):
        from batchyard.client.datadir import Credentials

        return Credentials(self.endpoint, self.account, self.key).storage_connection_string

    @property
    def command(self):
        python = os.environ.get("BATCHYARD_TEST_PYTHON", sys.executable)
        port = urlsplit(self.endpoint).port if self.endpoint else 0
        return [python, "-m", "batchyard", "serve", "--data", str(self.data), "--port", str(port), *self.flags]

    def add_user(self, name, **settings):
        """A stand-in for this server that has the new user's key. Without a `unixUser` they are trusted."""
        from batchyard.client.datadir import DataDirectory
        from batchyard.client.http import Client

        body = {"name": name, "trusted": "unixUser" not in settings} | settings
        with Client(DataDirectory(self.data).credentials()) as client:
            return self.with_key(client.request("POST", "/batchyard/v1/users", body=body).json()["key"], name)

    def with_key(self, key, name=None):
        stand_in = copy.copy(self)
        stand_in.key, stand_in.user = key, name
        return stand_in

    def start(self):
        """Return when the server is ready. A restart takes the same port."""
        stale = self._announced_at()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def ready():
            if self._process.poll() is not None:
                raise RuntimeError(f"the server exited with {self._process.returncode}:\n{self.log.read_text()}")
            return self._announced_at() not in (None, stale)

        wait_for(ready, 60)
        self.endpoint = (self.data / "endpoint").read_text().splitlines()[0]
        self.key = (self.data / "key").read_text().strip()
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Return the exit status."""
        self._process.send_signal(signal_number)
        return self._process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def processes(self):
        """The ids of the live agents and tasks: whatever works in the machine's directory or was given its path."""
        machine = self.data / "machine"
        return [int(entry.name) for entry in Path("/proc").glob("[0-9]*") if _uses(entry, machine)]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self._process is None:
            return
        try:
            self.stop()
        finally:
            self.kill()
            wait_for(lambda: not self._kill_leftovers())

    def _kill_leftovers(self):
        leftovers = self.processes()
        for pid in leftovers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return leftovers

    def _announced_at(self):
        with contextlib.suppress(FileNotFoundError):
            return (self.data / "endpoint").stat().st_mtime_ns
        return None


def _uses(process, directory):
    try:
        arguments = (process / "cmdline").read_bytes().split(b"\0")
        return bytes(directory) in arguments or (process / "cwd").readlink().is_relative_to(directory)
    except OSError:
        return False
