"""A Ray cluster on hosts made of namespaces as the target: processes are killed, links cut and hosts switched off.

Each fault is healed before the next, except that the server may be killed while a machine is away.
"""

import contextlib
import os
import time
from pathlib import Path

import psutil

from batchyard.client.errors import UnreachableError
from batchyard.engines.ray.leases import SLACK_SECONDS
from batchyard.host.home import Home
from tests.chaos import leaks
from tests.chaos.evidence import CUT, POWER, SHORT_CUT
from tests.chaos.waiting import ChaosError, expect, expect_none
from tests.support.cluster import Cluster
from tests.support.hosts import DISK, Network

# Ray gives a node up after about 9 seconds, so a cut that the lease covers may fall on either side of that.
LEASE = 12
_MACHINES = {name: ["--cores", "4", "--gpus", "0"] for name in ("m1", "m2", "m3")}
_MACHINE, _HEAD, _KILL = "machine", "head", "kill"
_SERVER, _AGENT = (_KILL, _HEAD), (_KILL, _MACHINE)


class RayTarget:
    pool_sizes = (2, 3)
    mild_strikes = ((SHORT_CUT, _MACHINE), _SERVER, (SHORT_CUT, _HEAD))
    strikes = (
        *((POWER, _MACHINE), (CUT, _MACHINE), _AGENT, (POWER, _HEAD)),
        *((POWER, _MACHINE), (CUT, _MACHINE), _SERVER, (CUT, _HEAD)),
    )
    background_starts = 0

    def __init__(self, directory):
        directory.mkdir()
        self._network = Network(directory)
        self.homes, self.authorities = [], self._network.authorities

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_cgroups)
            stack.enter_context(self._network)
            self.cluster = cluster = Cluster(self._network, _MACHINES, LEASE)
            self.data = cluster.server.host.disk / "data"
            self.homes = [self.home_of(host) for host in cluster.hosts.values()]
            self.logs = [*(host.log for host in self._network.hosts), *(home / "agent.log" for home in self.homes)]
            self._teardown = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._teardown.close()

    @property
    def credentials(self):
        return self.cluster.server.credentials

    def home_of(self, host):
        return next((host.disk / "data").glob("*/machine"))

    def agent_on(self, host):
        """Its process, and its id as the host sees it."""
        with contextlib.suppress(ValueError):
            pid = int((self.home_of(host) / "agent.pid").read_text())
            for process in host.processes("batchyard.agent "):
                if _inner_pid(process) == pid:
                    return process, pid
        return None

    def machines(self):
        """By name, those whose agents answer."""
        with contextlib.suppress(UnreachableError):
            return {name: each for name, each in self.cluster.machines().items() if each["state"] == "up"}
        return {}

    def is_ready(self):
        if not self.cluster.server.is_up:
            raise ChaosError(f"the server exited by itself: see {self.cluster.server.host.log}")
        return True

    def killer(self, records, random):
        return _Killer(self, records, random)

    def task_processes(self):
        """They work in the agent's directory, which their host sees under another name."""
        found = set()
        for host in self.cluster.hosts.values():
            home = DISK / self.home_of(host).relative_to(host.disk)
            for process in host.processes(""):
                with contextlib.suppress(psutil.Error):
                    if home in Path(process.cwd()).parents:
                        found.add(process.pid)
        return found

    def shut_down(self):
        """The server's flags keep its head, so only the machines must be left empty."""
        for host in self.cluster.hosts.values():
            for join in host.processes("batchyard join"):
                join.terminate()
        expect_none("join to exit", lambda: [name for name, host in self._hosts() if host.processes("batchyard join")])
        if status := self.cluster.server.stop():
            raise ChaosError(f"the server stopped with {status}")

    def leftovers(self):
        processes = [process for _, host in self._hosts() for process in host.processes("")]
        # The host's first process, and the `cat` that it waits for.
        pids = [process.pid for process in processes if _name_of(process) not in ("sh", "cat", None)]
        return [*leaks.processes(pids), *leaks.paths(leaks.cgroups(self))]

    def _hosts(self):
        return self.cluster.hosts.items()

    def _remove_cgroups(self):
        """A real loss of power takes them along."""
        for cgroup in leaks.cgroups(self):
            for path, _, _ in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(path)


def _inner_pid(process):
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("NSpid:")[2].splitlines()[0].split()[-1])
    return None


def _name_of(process):
    with contextlib.suppress(psutil.Error):
        return process.name()
    return None


class _Killer:
    """Its sleeps wait for nothing: they choose a fault's moment and its length."""

    def __init__(self, target, records, random):
        self._target, self._cluster, self._records, self._random = target, target.cluster, records, random

    def strike(self, fault):
        kind, place = fault
        self._records.expect_work(self._target.is_ready)
        time.sleep(self._random.uniform(0, 3))
        machines = list(self._cluster.hosts.values())
        host = self._cluster.server.host if place == _HEAD else self._random.choice(machines)
        if fault == _SERVER:
            self._kill_server()
            self._expect_whole()
        elif fault == _AGENT:
            self._kill_agent(host)
        else:
            # Without the head, no machine can renew its lease.
            away = [each.name for each in (machines if place == _HEAD else [host])]
            self._records.add("out", kind, host.name, *away)
            {SHORT_CUT: self._cut_briefly, CUT: self._cut, POWER: self._switch_off}[kind](host)
            self._records.add("back")

    def _kill_server(self):
        self._records.add("kill", "server", "0@head", "at_work")
        self._cluster.server.kill()
        time.sleep(self._random.choice([0, 0, 1, 5]))
        self._cluster.server.start()

    def _kill_agent(self, host):
        process, pid = expect(f"an agent on {host.name}", lambda: self._target.agent_on(host))
        self._records.add("kill", "agent", f"{pid}@{host.name}", "at_work")
        process.kill()
        expect(f"a new agent on {host.name}", lambda: (self._target.agent_on(host) or (None, pid))[1] != pid)
        self._expect_whole()

    def _cut_briefly(self, host):
        host.disconnect()
        time.sleep(self._random.uniform(0.5, LEASE - 0.5))
        host.reconnect()
        self._expect_whole()

    def _cut(self, host):
        given_up = self._ray_nodes_behind(host)
        host.disconnect()
        if host is self._cluster.server.host or self._random.random() < 0.3:
            # Around the time at which the lease ends, and that at which the server acts on it.
            time.sleep(LEASE + SLACK_SECONDS + self._random.uniform(-2, 7))
        else:
            self._stay_away(host)
        host.reconnect()
        self._expect_whole(given_up)

    def _switch_off(self, host):
        given_up = self._ray_nodes_behind(host)
        host.cut_power()
        if host is self._cluster.server.host:
            host.boot()
            self._cluster.server.start()
            # The new head takes up the nodes that the last one knew.
            given_up = ()
        else:
            if self._random.random() < 0.6:
                self._stay_away(host)
            self._cluster.power_on(host)
        self._expect_whole(given_up)

    def _stay_away(self, host):
        """Until the server has declared it lost, and its work has had time to start elsewhere."""
        if self._random.random() < 0.3:
            time.sleep(self._random.uniform(0, LEASE))
            self._kill_server()

        def is_down():
            time.sleep(0.3)
            with self._cluster.server.client() as client:
                machines = client.get("/batchyard/v1/machines")["value"]
            return any((each["hostname"], each["state"]) == (host.name, "down") for each in machines)

        expect(f"the server to give {host.name} up", is_down)
        time.sleep(self._random.uniform(0, 4))

    def _ray_nodes_behind(self, host):
        machines = self._expect_whole()
        return {each["host"] for name, each in machines.items() if host.name in (name, self._cluster.server.host.name)}

    def _expect_whole(self, given_up=()):
        """Until each machine answers, on none of these Ray nodes, and has just renewed its lease."""
        machines = {}

        def away():
            time.sleep(0.3)
            self._target.is_ready()
            machines.clear()
            machines.update(self._target.machines())
            return [
                name
                for name, host in self._cluster.hosts.items()
                if name not in machines
                or machines[name]["host"] in given_up
                or Home(self._target.home_of(host)).lease.seconds_left() < LEASE + SLACK_SECONDS - 2
            ]

        expect_none("machines to return", away)
        return machines
