"""One server and its agent as the target: they are killed, and the server is started again by `serve` or a command."""

import contextlib
import os
import random
import socket
import subprocess
import time
from itertools import cycle

import psutil

from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.locks import is_served
from tests.chaos import leaks
from tests.chaos.waiting import ChaosError, expect
from tests.support.background import background_servers, stop_background
from tests.support.processes import is_alive
from tests.support.server import ServerProcess

SERVER, AGENT, BOTH = ("server",), ("agent",), ("server", "agent")


class _Detached:
    """Stands in for the Popen of a background server. That is nobody's child, so its exit status is not known."""

    def __init__(self, data, pid):
        self._data, self.pid, self.returncode = data, pid, None

    def poll(self):
        if not is_alive(self.pid):
            self.returncode = 0
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def wait(self, seconds):
        def has_exited():
            return self.poll() is not None and not is_served(DataDirectory(self._data))

        expect("the background server to exit", has_exited, seconds)
        return self.returncode


class LocalTarget(ServerProcess):
    """A server that can be caught while it starts."""

    # A gang must fit the smallest pool.
    pool_sizes = (2, 3, 4)
    # Those that may cost no run, and those of the rest of a trial.
    mild_strikes, strikes = (SERVER,), (AGENT, SERVER, BOTH, AGENT)

    def __init__(self, data):
        super().__init__(data)
        self.endpoint = f"http://127.0.0.1:{_quiet_port()}"
        self.machine = self.data / "machine"
        self.homes = [self.machine]
        self.logs = [self.log, DataDirectory(self.data).log, self.machine / "agent.log"]
        self._stale = self._background_endpoint = None
        self.background_starts = 0

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            # The run may have been ended while a command was starting one.
            stop_background(self.data)

    @property
    def credentials(self):
        """With the address of the moment: a background server that finds no agent takes a new port."""
        return Credentials(self._background_endpoint or self.endpoint, self.account, self.key)

    def kill(self):
        # Anyone may be given a port that the kernel chose, once it is free.
        self._background_endpoint = None
        super().kill()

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
        found = background_servers(self.data)
        pids = [pid for pid in found if _parent_of(pid) not in (None, *found)]
        if pids:
            self._process = _Detached(self.data, pids[0])
        if done.returncode or len(pids) != 1:
            raise ChaosError(f"a command started the servers {pids}, and exited with {done.returncode}: {done.stderr}")
        self._background_endpoint = DataDirectory(self.data).credentials().endpoint
        self.background_starts += 1

    def is_ready(self):
        self.check_alive()
        return self._announced_at() not in (None, self._stale)

    def check_alive(self):
        if self._process.poll() is not None:
            log = DataDirectory(self.data).log if self._background_endpoint else self.log
            last_line = log.read_text().strip().rpartition("\n")[2]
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

    def killer(self, records, random):
        return _Killer(self, records, random)

    def task_processes(self):
        agent = self.agent()
        return set(self.processes()) - {agent and agent.pid}

    def shut_down(self):
        if status := self.stop():
            raise ChaosError(f"the server stopped with {status}")

    def leftovers(self):
        return [*leaks.processes(self.processes()), *leaks.paths(leaks.cgroups(self))]


def _parent_of(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).ppid()
    return None


def _quiet_port():
    """Below those that the kernel hands out, so that nobody is given it while the server is dead."""
    while True:
        port = random.SystemRandom().randrange(20_000, 30_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class _Killer:
    """Its sleeps wait for nothing: they choose the moment."""

    def __init__(self, target, records, random):
        self._target, self._records, self._random = target, records, random
        self._start_seconds = 0.5
        self._launches = cycle([target.launch, target.launch_by_a_command, target.launch])

    def strike(self, victims):
        moment = self._random.choices([self._at_work, self._in_start_up, self._in_recovery], [2, 1, 1])[0]
        moment()
        agent = expect("an agent to kill", self._target.agent) if "agent" in victims else None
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
            expect("the server to start", self._target.is_ready)
            self._start_seconds = time.monotonic() - began
        self._records.expect_work(self._target.is_ready)
        time.sleep(self._random.uniform(0, 1.5))

    def _in_start_up(self):
        # The imports come first and touch nothing, so late moments are likelier.
        share = self._random.triangular(0, 1, 0.8)
        time.sleep(share * (0.3 if self._target.is_ready() else self._start_seconds))

    def _in_recovery(self):
        expect("the server and its agent to start", lambda: self._target.is_ready() and self._target.agent())
        time.sleep(self._random.uniform(0, 0.15))

    def _record(self, victim, pid, moment):
        self._records.add("kill", victim, f"{pid}@{socket.gethostname()}", moment.__name__.lstrip("_"))
