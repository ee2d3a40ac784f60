"""A real server with a pool and a job, and ways to watch it from outside."""

import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import urlsplit

import psutil

from tests.api.raw import VERSION, Api
from tests.support.server import ServerProcess
from tests.support.waiting import until_exists, wait_for

MEGABYTE = 1024 * 1024
TASKS = "/jobs/job/tasks"
STORAGE = "/batchyard/v1/storage"


class PreparedServer(ServerProcess):
    """Runs some Python in the server's process before it starts."""

    def __init__(self, data, prelude, *flags):
        super().__init__(data, *flags)
        self.prelude = prelude

    @property
    def command(self):
        python, _, _, *arguments = super().command
        return [python, "-c", f"{self.prelude}\nfrom batchyard.cli.main import main\nmain()", *arguments]


class Yard(Api):
    def __init__(self, server):
        super().__init__(server)
        self.notes = server.log.with_name("notes")
        self.notes.mkdir(exist_ok=True)
        self.address = ("127.0.0.1", urlsplit(server.endpoint).port)

    def with_job(self, slots=2):
        self.create("/pools", id="pool", targetDedicatedNodes=1, taskSlotsPerNode=slots)
        self.create("/jobs", id="job", poolInfo={"poolId": "pool"})
        wait_for(lambda: self.listed("/pools/pool/nodes", key="state") == ["idle"])
        return self

    def add(self, name, script="true", **more):
        """Each run leaves its process id in a note, so that runs are counted without trusting the server."""
        script = f"echo $$ >> {shlex.quote(str(self.notes / name))}; {script}"
        return self.create(TASKS, id=name, commandLine=shlex.join(["/bin/sh", "-c", script]), **more)

    def add_held(self, name, then="true", **more):
        """Returns the task's process id, once it runs. It waits for `release`."""
        self.add(name, f"{self.hold}; {then}", **more)
        return wait_for(lambda: self.runs(name))[0]

    @property
    def hold(self):
        return until_exists(self.notes / "released")

    def release(self):
        (self.notes / "released").touch()

    def runs(self, name):
        note = self.notes / name
        return list(map(int, note.read_text().split())) if note.exists() else []

    def ended(self, name):
        return self.wait_until(f"{TASKS}/{name}", "completed")["executionInfo"]

    def assert_ran_once(self, name, exit_code=0):
        info = self.ended(name)
        assert (info.get("exitCode"), info["retryCount"], info["requeueCount"]) == (exit_code, 0, 0), info
        assert len(self.runs(name)) == 1

    def node(self):
        (node,) = self.read("/pools/pool/nodes")["value"]
        return node

    def health(self):
        return self.send("GET", "/health", {})

    def log(self):
        return self.server.log.read_text()

    def agent(self):
        return psutil.Process(int((self.server.data / "machine/agent.pid").read_text()))

    def head(self, method, path, **headers):
        """The signed first lines of a request."""
        headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
        headers["ocp-date"] = formatdate(usegmt=True)
        headers |= self.authorization(method, headers, f"{path}\napi-version:{VERSION}")
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{method} {path}?api-version={VERSION} HTTP/1.1\r\nhost: localhost\r\n{lines}\r\n".encode()

    @contextmanager
    def connection(self, first_bytes=b""):
        with socket.create_connection(self.address, timeout=30) as connection:
            connection.sendall(first_bytes)
            yield connection


def command(*arguments, data):
    """Starts `batchyard`, cut off from any server that the developer has running."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AZURE_BATCH_")}
    return subprocess.Popen(
        [sys.executable, "-m", "batchyard", *map(str, arguments)],
        env=environment | {"BATCHYARD_DATA": str(data)},
        cwd=data.parent,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def error_from(*arguments, data):
    """What a command says as it fails."""
    process = command(*arguments, data=data)
    said = process.communicate()[1].decode()
    assert process.returncode == 1, said
    assert "Traceback" not in said
    return said


def peak_memory(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
