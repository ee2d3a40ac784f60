"""Jobs whose tasks record each run on disk, so that a test can count runs without trusting the server."""

import shlex
from collections import Counter

import pytest
from azure.batch import models

from tests.support.sdk import batch_client
from tests.support.waiting import until_exists, wait_for


class Workload:
    """One job on one node of two slots."""

    def __init__(self, server, directory, **client_options):
        self.directory = directory
        self.batch = batch_client(server, **{"retry_total": 0} | client_options)
        pool = {"id": "pool", "vmSize": "local", "targetDedicatedNodes": 1, "taskSlotsPerNode": 2}
        self.batch.create_pool(models.BatchPoolCreateOptions(pool))
        self.batch.create_job(models.BatchJobCreateOptions({"id": "job", "poolInfo": {"poolId": "pool"}}))

    def add(self, scripts):
        """Add a shell script for each task id."""
        self.batch.create_tasks("job", [self._task(name, script) for name, script in scripts.items()])

    def add_gated(self, name, exit_code=0):
        """Add a task that runs until `open_gate`, and return its process id once it has started."""
        self.add({name: f"{self.gate(name)}; exit {exit_code}"})
        return wait_for(lambda: self.process_ids(name))[0]

    def gate(self, name):
        return until_exists(f"{name}.open")

    def open_gate(self, name):
        (self.directory / f"{name}.open").touch()

    def process_ids(self, name):
        """One for each run."""
        return [int(pid) for task, pid in self._starts() if task == name]

    def runs(self):
        return Counter(task for task, _ in self._starts())

    def finish(self):
        """Wait for every task, and return each one's execution info by id."""

        def all_completed():
            counts = self.batch.get_job_task_counts("job").task_counts
            return counts.active == counts.running == 0

        wait_for(all_completed, 90)
        return {task.id: task.execution_info for task in self.batch.list_tasks("job")}

    def _task(self, name, script):
        script = f"cd {shlex.quote(str(self.directory))}; echo {name} $$ >> starts; {script}"
        return models.BatchTaskCreateOptions(id=name, command_line=shlex.join(["/bin/sh", "-c", script]))

    def _starts(self):
        starts = self.directory / "starts"
        return [line.split() for line in starts.read_text().splitlines()] if starts.exists() else []


@pytest.fixture
def workload_on():
    workloads = []

    def make(server, **client_options):
        # Inside the machine's directory, where the server's clean-up looks for processes.
        directory = server.data / "machine" / "test-records"
        directory.mkdir()
        workloads.append(Workload(server, directory, **client_options))
        return workloads[-1]

    yield make
    for workload in workloads:
        workload.batch.close()


@pytest.fixture
def workload(own_server, workload_on):
    return workload_on(own_server)
