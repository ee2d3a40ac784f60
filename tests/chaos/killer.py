"""Kills one server and its agent at random moments, and starts the server again: by `serve`, or by a command."""

import contextlib
import os
import random
import socket
import subprocess
import time
from itertools import cycle

import psutil

from batchyard.client.datadir import DataDirectory
from batchyard.client.locks import is_served
from tests.support.background import background_servers
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

SERVER, AGENT, BOTH = ("server",), ("agent",), ("server", "agent")
PATIENCE = 90


class ChaosError(Exception):
    """The run cannot go on."""


class _Detached:
    """Stands in for the Popen of a background server. That is nobody's child, so its exit status is not known."""

    def __init__(self, data, pid):
        self._data, self.pid, self.returncode = data, pid, None

    def poll(self):
        if self.pid not in background_servers(self._data):
            self.returncode = 0
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, seconds):
        wait_for(lambda: self.poll() is not None and not is_served(DataDirectory(self._data)), seconds)
        return self.returncode


class Target(ServerProcess):
    """A server that can be caught while it starts."""

    def __init__(self, data):
        super().__init__(data)
        self.endpoint = f"http://127.0.0.1:{_quiet_port()}"
        self.machine = self.data / "machine"
        self._stale = None
        self.background_starts = 0

    def launch(self):
        self._stale = self._announced_at()
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def launch_by_a_command(self):
        """A command that finds no server starts one in the background, and waits until that is ready."""
        self._stale = self._announced_at()
        command = [*self.command[:3], "jobs", "--data", str(self.data)]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AZURE_BATCH_")}
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment)
        # Between fork and exec, a server's child has its command line.
        pids = [pid for pid in background_servers(self.data) if self._leads(pid)]
        if pids:
            self._process = _Detached(self.data, pids[0])
        if done.returncode or len(pids) != 1:
            raise ChaosError(f"a command started the servers {pids}, and exited with {done.returncode}: {done.stderr}")
        self.background_starts += 1

    def _leads(self, pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).ppid() not in background_servers(self.data)
        return False

    def is_ready(self):
        self.check_alive()
        return self._announced_at() not in (None, self._stale)

    def check_alive(self):
        if self._process.poll() is not None:
            last_line = self.log.read_text().strip().rpartition("\n")[2]
            raise ChaosError(f"the server exited by itself with {self._process.returncode}: {last_line}")

    def uses_cgroups(self):
        return "Tasks are ended by cgroup" in (self.machine / "agent.log").read_text()

    def agent(self):
        """The one that holds the directory, or else one that has not come so far."""
        self.check_alive()
        with contextlib.suppress(FileNotFoundError, ValueError):
            if holder := self._as_agent(int((self.machine / "agent.pid").read_text())):
                return holder
        return next(filter(None, (self._as_agent(child.pid) for child in psutil.Process(self.pid).children())), None)

    def _as_agent(self, pid):
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if {"batchyard.agent", str(self.machine)} <= set(process.cmdline()):
                return process
        return None


def _quiet_port():
    """Below those that the kernel hands out, so that nobody is given it while the server is dead."""
    while True:
        port = random.SystemRandom().randrange(20_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Killer:
    """Its sleeps wait for nothing: they choose the moment."""

    def __init__(self, target, records, random):
        self._target, self._records, self._random = target, records, random
        self._start_seconds = 0.5
        self._launches = cycle([target.launch, target.launch_by_a_command, target.launch])

    def strike(self, victims):
        moment = self._random.choices([self._at_work, self._in_start_up, self._in_recovery], [2, 1, 1])[0]
        moment()
        agent = wait_for(self._target.agent, PATIENCE) if "agent" in victims else None
        self._target.check_alive()
        if agent is not None:
            self._record("agent", agent.pid, moment)
            # Of two agents that start at once, one gives way by itself.
            with contextlib.suppress(psutil.NoSuchProcess):
                agent.kill()
        if "server" in victims:
            self._record("server", self._target.pid, moment)
            self._target.kill()
            time.sleep(self._random.choice([0, 0, 0.1, 0.5]))
            next(self._launches)()

    def _at_work(self):
        began = time.monotonic()
        if not self._target.is_ready():
            wait_for(self._target.is_ready, PATIENCE)
            self._start_seconds = time.monotonic() - began
        size = self._records.stat().st_size
        wait_for(lambda: self._target.is_ready() and self._records.stat().st_size > size, PATIENCE)
        time.sleep(self._random.uniform(0, 1.5))

    def _in_start_up(self):
        # The imports come first and touch nothing, so late moments are likelier.
        share = self._random.triangular(0, 1, 0.8)
        time.sleep(share * (0.3 if self._target.is_ready() else self._start_seconds))

    def _in_recovery(self):
        wait_for(lambda: self._target.is_ready() and self._target.agent(), PATIENCE)
        time.sleep(self._random.uniform(0, 0.15))

    def _record(self, victim, pid, moment):
        with self._records.open("a") as records:
            records.write(f"kill {victim} {pid} {moment.__name__.lstrip('_')}\n")
