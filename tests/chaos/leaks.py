"""What a server has left on the machine, found without asking it."""

import contextlib
import os
import sqlite3

import psutil


def of_jobs(target):
    """Once every job and stored file has been deleted."""
    agent = target.agent()
    return [
        *_processes(set(target.processes()) - {agent and agent.pid}),
        *_paths(target.machine.glob("nodes/*/workitems/*")),
        *_paths(target.machine.glob("trash/*")),
        *_paths(target.machine.glob("work/*")),
        *_paths(target.machine.glob("spool/*")),
        *_logs(target),
        *_paths(f"{parent}/{name}" for parent, _, names in os.walk(target.data / "storage") for name in names),
    ]


def of_pools(target):
    """Once every pool has been deleted."""
    return _paths([*target.machine.glob("nodes/*"), *target.machine.glob("trash/*")])


def of_server(target):
    """Once the server has stopped."""
    return [*_processes(target.processes()), *_paths(cgroups(target))]


def cgroups(target):
    """The agent names its cgroup after its directory."""
    identity = target.machine.stat()
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    name = f"batchyard-{identity.st_dev}-{identity.st_ino}"
    # Other servers' cgroups come and go meanwhile, which os.walk puts up with and Path.rglob does not.
    return [f"{parent}/{name}" for mount in mounts for parent, children, _ in os.walk(mount) if name in children]


def _logs(target):
    with contextlib.closing(sqlite3.connect(f"file:{target.data}/logs.db?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT job FROM logs UNION SELECT job FROM entries UNION SELECT job FROM discards")
        return [f"logs of the job with the key {job}" for (job,) in rows]


def _paths(paths):
    return [f"the path {path}" for path in paths]


def _processes(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            found.append(f"the process {pid}, {' '.join(process.cmdline())}, in {process.cwd()}")
    return found
