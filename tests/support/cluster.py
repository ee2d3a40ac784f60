"""A server and its machines, each on a host of its own and started as the manual says. The benchmark uses it too."""

import shlex

import psutil

from batchyard.client.datadir import DataDirectory
from batchyard.client.http import Client
from tests.support.hosts import DISK, SHARED
from tests.support.waiting import wait_for

DATA = DISK / "data"
PORT = 8440
# Ray is slow to start when several hosts share two cores.
PATIENCE = 90
# The flags that each joins with. The cores and GPUs are only declared.
MACHINES = {
    "small": ["--vm-size", "small", "--cores", "2", "--gpus", "0"],
    "big": ["--vm-size", "large", "--cores", "32", "--gpus", "4", "--label", "rack=north"],
}


class HostedServer:
    account = "batchyard"

    def __init__(self, host, *flags):
        self.host, self.flags = host, flags
        self.credentials = None
        self.more_flags = ()
        self._process = None

    @property
    def endpoint(self):
        return self.credentials.endpoint

    @property
    def key(self):
        return self.credentials.key

    @property
    def is_up(self):
        return self._process is not None and self._process.poll() is None

    def start(self, *more_flags, **variables):
        self.more_flags = more_flags
        announcement = self.host.disk / "data" / "endpoint"
        announcement.unlink(missing_ok=True)
        place = ["--data", DATA, "--host", self.host.address, "--port", PORT]
        self._process = self.host.start("batchyard", "serve", *place, *self.flags, *more_flags, **variables)

        def ready():
            assert self.is_up, f"the server exited:\n{self.host.log.read_text()}"
            return announcement.exists()

        wait_for(ready, PATIENCE)
        self.credentials = DataDirectory(self.host.disk / "data").credentials()._replace(directory=None)
        with self.host.authorities.open("a") as trusted:
            trusted.write(self.credentials.authority)
        return self

    def kill(self):
        """End the server's own process, and nothing that it started."""
        (server,) = psutil.Process(self._process.pid).children()
        server.kill()
        self._process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit status."""
        (server,) = psutil.Process(self._process.pid).children()
        server.terminate()
        return self._process.wait(PATIENCE)

    def client(self):
        return Client(self.credentials)

    def cli(self, command, *arguments):
        return self.host.output("batchyard", command, "--data", DATA, *arguments)

    def machines(self):
        """The live ones."""
        with self.client() as client:
            return [each for each in client.get("/batchyard/v1/machines")["value"] if each["alive"]]


class Cluster:
    """`machines` gives each machine's name the flags that it joins with."""

    def __init__(self, network, machines, lease):
        self.lease = lease
        self.shared = network.shared
        flags = ["--engine", "ray", "--lease", lease, "--keep-tasks", "--mount", f"shared={SHARED}"]
        self.server = HostedServer(network.add("head"), *flags).start()
        self.join_line = self.server.cli("join-command").strip()
        self.hosts = {name: network.add(name) for name in machines}
        self._flags = machines
        for host in self.hosts.values():
            self._join(host)
        self.wait_whole()

    def host_at(self, address):
        (host,) = (host for host in self.hosts.values() if host.address == address)
        return host

    def machines(self):
        """The live ones, by name."""
        return {each["hostname"]: each for each in self.server.machines()}

    def wait_whole(self):
        """Until every machine's agent answers."""

        def answering():
            return {name for name, machine in self.machines().items() if machine["state"] == "up"}

        wait_for(lambda: answering() == self.hosts.keys(), PATIENCE)

    def run_in(self, folder, *arguments, **variables):
        """Type a `batchyard` command in a folder of the server's host, and return how it ended."""
        line = ["sh", "-c", 'mkdir -p "$0" && cd "$0" && exec batchyard "$@"', folder, *arguments]
        return self.server.host.run(*line, BATCHYARD_DATA=str(DATA), **variables)

    def restart_server(self, *flags):
        """The head stays. `mend` brings back the usual flags."""
        self.server.kill()
        self.server.start(*flags)
        self.wait_whole()

    def power_on(self, host):
        host.boot()
        self._join(host)

    def mend(self):
        """Undo every fault, so that one test's failure is not also the next one's."""
        if not self.server.host.is_on:
            self.server.host.boot()
        self.server.host.reconnect()
        if self.server.is_up and self.server.more_flags:
            self.server.kill()
        if not self.server.is_up:
            self.server.start()
        for host in self.hosts.values():
            if host.is_on:
                host.reconnect()
            else:
                self.power_on(host)

    def _join(self, host):
        # The shell reads the line from a file, or the secret would be among its own arguments.
        flags = shlex.join(["--data", str(DATA), *self._flags[host.name]])
        (host.disk / "join.sh").write_text(f"{self.join_line} {flags}\n")
        host.start("sh", DISK / "join.sh", SET_FOR_JOIN="1")
