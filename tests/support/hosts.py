"""Hosts made of namespaces, on a bridge with no route out. Use them under `offline.sh`."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

# Every host has a disk of its own here, and cannot see the others'.
DISK = Path("/srv")
# Every host sees the same folder here, as with a shared file system.
SHARED = DISK / "shared"
SUBNET = "10.77.0"

_PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin:/sbin"
_BRIDGE = "yard"
_AUTHORITIES = "authorities.pem"
# This is a host's first process. It reaps orphans, and ends when its input does: with the test run, however that ends.
_BOOT = f"""
set -e
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2/disks/$1" {DISK}
mount --bind "$2/shared" {SHARED}
mount -t tmpfs none "$2/disks"
mount -t tmpfs none /dev/shm
ip link set lo up
echo booted
cat
exit
"""


def _ip(line):
    subprocess.run(["ip", *line.split()], env={"PATH": _PATH}, check=True)


def is_offline():
    return not Path("/proc/net/route").read_text().splitlines()[1:]


class Network:
    """The caller is on the bridge too, so it reaches every host."""

    def __init__(self, directory):
        if not is_offline():
            raise RuntimeError("Hosts are made only in a network namespace of their own: use tests/support/offline.sh.")
        self.directory = directory
        self.hosts = []
        # What every host sees at SHARED.
        self.shared = directory / "shared"
        self.shared.mkdir()
        # Those of every server that has been started on a host.
        self.authorities = directory / _AUTHORITIES
        self.authorities.touch()
        (directory / "hosts").write_text("127.0.0.1 localhost\n")

    def __enter__(self):
        _ip(f"link add {_BRIDGE} type bridge")
        _ip(f"address add {SUBNET}.254/24 dev {_BRIDGE}")
        _ip(f"link set {_BRIDGE} up")
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.cut_power()
        _ip(f"link delete {_BRIDGE}")

    def add(self, name):
        host = Host(self.directory, name, len(self.hosts) + 1)
        self.hosts.append(host)
        with (self.directory / "hosts").open("a") as names:
            names.write(f"{host.address} {name}\n")
        host.boot()
        return host


class Host:
    def __init__(self, directory, name, number):
        self.name, self.address = name, f"{SUBNET}.{number}"
        # What the host sees at DISK.
        self.disk = directory / "disks" / name
        self.log = directory / f"{name}.log"
        self.authorities = directory / _AUTHORITIES
        # The bridge's end of its cable.
        self.link = f"link{number}"
        self._directory, self._number = directory, number
        self._frame = self._first = None
        self._started = []
        for part in ("home", "tmp", SHARED.name):
            (self.disk / part).mkdir(parents=True)

    @property
    def is_on(self):
        return self._frame is not None

    def boot(self):
        namespaces = ["unshare", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--fork", "--kill-child"]
        command = [*namespaces, "sh", "-c", _BOOT, "sh", self.name, self._directory]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        frame = subprocess.Popen(command, env={"PATH": _PATH}, text=True, **pipes)
        assert frame.stdout.readline() == "booted\n", frame.stderr.read()
        self._frame = frame
        (self._first,) = psutil.Process(self._frame.pid).children()
        # The hardware address outlasts a power cut, as the neighbours expect.
        card = f"name eth0 address 02:00:00:00:00:{self._number:02x} netns {self._first.pid}"
        _ip(f"link add {self.link} type veth peer {card}")
        _ip(f"link set {self.link} master {_BRIDGE} up")
        self.output("sh", "-c", f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")

    def cut_power(self):
        """The link goes first, so that no peer hears of closed connections."""
        if not self.is_on:
            return
        _ip(f"link delete {self.link}")
        self._first.kill()
        for process in (*self._started, self._frame):
            process.communicate()
        self._frame, self._started = None, []

    def disconnect(self):
        _ip(f"link set {self.link} down")

    def reconnect(self):
        _ip(f"link set {self.link} up")

    def entrance(self):
        """What goes before a command to run it on this host."""
        return ["nsenter", f"--target={self._first.pid}", "--net", "--uts", "--ipc", "--pid", "--mount"]

    def start(self, *command, **variables):
        """Run a command in the background, with its output in the host's log."""
        with self.log.open("ab") as log:
            process = subprocess.Popen(**self._launch(command, variables), stdout=log, stderr=log)
        self._started.append(process)
        return process

    def run(self, *command, **variables):
        return subprocess.run(**self._launch(command, variables), capture_output=True, text=True)

    def output(self, *command, **variables):
        result = self.run(*command, **variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def processes(self, words):
        """Those whose command line holds the words."""
        namespace = os.readlink(f"/proc/{self._first.pid}/ns/pid")
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.readlink(f"/proc/{process.pid}/ns/pid") == namespace and words in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def listening_ports(self, name=""):
        """Of the processes whose name begins so."""
        lines = self.output("ss", "--no-header", "--listening", "--tcp", "--numeric", "--processes").splitlines()
        return {int(line.split()[3].rpartition(":")[2]) for line in lines if f'(("{name}' in line}

    def command_lines(self):
        return self.output("sh", "-c", r"cat /proc/[0-9]*/cmdline | tr '\0' ' '")

    def _launch(self, command, variables):
        environment = {"PATH": _PATH, "HOME": f"{DISK}/home", "TMPDIR": f"{DISK}/tmp", "LANG": "C.UTF-8", **variables}
        return {"args": [*self.entrance(), *map(str, command)], "env": environment, "stdin": subprocess.DEVNULL}
