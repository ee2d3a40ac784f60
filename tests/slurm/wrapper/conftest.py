"""Runs the real wrapper as an agent would, with no server."""

import os
import shlex
import signal
import subprocess
from contextlib import suppress

import pytest

from batchyard.host.installation import provide_tools
from batchyard.slurm.record import VARIABLE, JobRecord, pack_script
from batchyard.slurm.wrapper import TASK_COMMAND


class Node:
    def __init__(self, root):
        self.work, self.task = root / "work", root / "task"
        self.work.mkdir()
        self.task.mkdir()
        provide_tools(root / "tools")
        self.environment = {
            "PATH": f"/usr/bin:/bin:{root}/tools",
            "AZ_BATCH_JOB_ID": "12",
            "AZ_BATCH_TASK_ID": "batch",
            "AZ_BATCH_POOL_ID": "default",
            "AZ_BATCH_TASK_DIR": str(self.task),
            "BATCHYARD_HOSTS": "gpu1",
            "BATCHYARD_REQUEUES": "0",
        }
        self.started = []

    def start(self, body, *, shell="/bin/sh", arguments=(), variables=(), **fields):
        folder = str(self.work)
        record = JobRecord(name="fit", user="ada", submit_dir=folder, submit_host="desk", work_dir=folder, **fields)
        script = pack_script(f"#!{shell}\n{body}\n".encode(), arguments)
        process = subprocess.Popen(
            shlex.split(TASK_COMMAND),
            env=self.environment | {VARIABLE: record.encode()} | script | dict(variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="surrogateescape",
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def run(self, body, **settings):
        process = self.start(body, **settings)
        log, errors = process.communicate(timeout=60)
        return subprocess.CompletedProcess(process.args, process.returncode, log, errors)

    def variables(self, **settings):
        log = self.run("exec env -0", shell="/bin/bash", **settings).stdout
        return dict(entry.split("=", 1) for entry in log.split("\0") if entry)

    def read(self, name="slurm-12.out"):
        return (self.work / name).read_text()

    def send(self, number, target):
        command = ["batchyard-python", "batchyard.slurm.wrapper.signals", str(int(number)), target]
        subprocess.run(command, env=self.environment, check=True)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                with suppress(FileNotFoundError, ProcessLookupError):
                    self.send(signal.SIGKILL, "full")
                os.killpg(process.pid, signal.SIGKILL)
            with process:
                pass


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    yield node
    node.close()
