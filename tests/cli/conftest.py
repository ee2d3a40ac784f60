"""Runs the real command, cut off from any server that the developer has running."""

import contextlib
import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import termios

import pytest

from batchyard.cli.main import main
from batchyard.client.datadir import Credentials
from batchyard.client.errors import RefusedError
from batchyard.client.http import Client
from tests.support.background import stop_background
from tests.support.waiting import until_exists, wait_for


class Command:
    def __init__(self, directory):
        self.directory = directory
        self.temporary = directory / "tmp"
        self.temporary.mkdir()
        # Beside the folder where commands are typed, so that it is neither shipped nor taken for a result.
        self.data = directory.with_name(f"{directory.name}-data")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("AZURE_BATCH_")}
        self.environment |= {"BATCHYARD_DATA": str(self.data), "TMPDIR": str(self.temporary)}
        self.processes = []

    def start(self, *arguments, **streams):
        process = subprocess.Popen(
            [sys.executable, "-m", "batchyard", *arguments],
            cwd=self.directory,
            env=self.environment,
            start_new_session=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams,
        )
        self.processes.append(process)
        return process

    def finish(self, process):
        """Standard output stays bytes, as it must be exact."""
        stdout, stderr = process.communicate(timeout=90)
        assert b"Traceback" not in stderr, stderr.decode()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr.decode())

    def __call__(self, *arguments):
        return self.finish(self.start(*arguments))

    def start_job(self, **content):
        (self.directory / "job.json").write_text(json.dumps(content))
        return self.start("run", "job.json")

    def run_job(self, **content):
        return self.finish(self.start_job(**content))


@pytest.fixture
def alone(tmp_path):
    """The command, with a data directory of its own (`data`), on which it starts a server when it needs one."""
    command = Command(tmp_path)
    with contextlib.ExitStack() as cleanup:
        yield command
        # In reverse: the commands go first, as one that follows a job would start the server again.
        cleanup.callback(stop_background, command.data)
        for process in command.processes:
            cleanup.callback(_end, process)


def _end(process):
    with process:
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(20)
        finally:
            process.kill()


@pytest.fixture
def cli(alone, server):
    """The command, pointed at the shared server."""
    alone.environment |= server.environment
    return alone


@pytest.fixture
def api(server):
    with Client(Credentials(server.endpoint, server.account, server.key)) as client:
        yield client


class Yard:
    """Makes pools and jobs as a program written for Batch would: they stay active after their last task."""

    def __init__(self, client, unique_id):
        self.client = client
        self.unique_id = unique_id
        self.made = []

    def pool(self, nodes=1, **settings):
        return self._add("pools", {"id": self.unique_id("pool"), "targetDedicatedNodes": nodes} | settings)

    def job(self, *tasks, pool=None, **settings):
        """A task is a pair of its id and its script, or a whole body."""
        body = {"id": self.unique_id("job"), "poolInfo": {"poolId": pool or self.pool()}, "usesTaskDependencies": True}
        job = self._add("jobs", body | settings)
        self.add_tasks(job, *tasks)
        return job

    def add_tasks(self, job, *tasks):
        bodies = [task if isinstance(task, dict) else {"id": task[0]} | self.shell(task[1]) for task in tasks]
        for start in range(0, len(bodies), 100):
            self.client.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": bodies[start : start + 100]})

    def await_counts(self, job, **counts):
        wait_for(lambda: counts.items() <= self.client.get(f"/jobs/{job}/taskcounts")["taskCounts"].items())

    def end(self, job):
        self.client.request("POST", f"/jobs/{job}/terminate", body={})
        wait_for(lambda: self.client.get(f"/jobs/{job}")["state"] == "completed")

    def nodes(self, pool):
        return list(self.client.items(f"/pools/{pool}/nodes"))

    @staticmethod
    def shell(script):
        return {"commandLine": shlex.join(["sh", "-c", script])}

    def _add(self, collection, body):
        self.client.request("POST", f"/{collection}", body=body)
        self.made.append(f"/{collection}/{body['id']}")
        return body["id"]


@pytest.fixture
def yard(api, unique_id):
    maker = Yard(api, unique_id)
    yield maker
    for path in reversed(maker.made):
        with contextlib.suppress(RefusedError):
            api.request("DELETE", path)


@pytest.fixture
def own_yard(own_server, unique_id):
    with Client(Credentials(own_server.endpoint, own_server.account, own_server.key)) as client:
        yield Yard(client, unique_id)


@pytest.fixture
def quick(server, monkeypatch, capfd):
    """The command inside this process, which saves its start. It is for those that set no timer and start no thread."""
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["batchyard", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return subprocess.CompletedProcess(arguments, end.value.code, *capfd.readouterr())

    return call


@pytest.fixture
def on_terminal(cli):
    """Returns all that the command wrote to a terminal of 100 columns."""

    def call(*arguments):
        cli.environment |= {"TERM": "xterm", "NO_COLOR": "", "LC_ALL": "C.UTF-8"}
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 100))
        process = cli.start(*arguments, stdout=theirs, stderr=theirs)
        os.close(theirs)
        written = b""
        # Linux ends a terminal's output with an error.
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(65536):
                written += chunk
        assert process.wait(30) == 0, written
        return written.decode().replace("\r\n", "\n")

    return call


@pytest.fixture
def hang_ups():
    """The command leaves hang-ups alone if it inherits them ignored, as under nohup."""
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, inherited)


class Latch:
    """Holds a task until the test opens it."""

    def __init__(self, path):
        self.open = path.touch
        self.script = until_exists(path)


@pytest.fixture
def latch(tmp_path):
    return Latch(tmp_path / "latch")
