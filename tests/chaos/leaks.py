"""What a server has left on the machine, found without asking it."""

import contextlib
import os
import sqlite3

import psutil


def of_jobs(target):
    """Once every job and stored file has been deleted."""
    return [
        *processes(target.task_processes()),
        *_in_homes(target, "nodes/*/workitems/*", "trash/*", "work/*", "spool/*"),
        *_logs(target),
        *paths(f"{parent}/{name}" for parent, _, names in os.walk(target.data / "storage") for name in names),
    ]


def of_pools(target):
    """Once every pool has been deleted."""
    return _in_homes(target, "nodes/*", "trash/*")


def cgroups(target):
    """An agent names its cgroup after its directory."""
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    names = {f"batchyard-{identity.st_dev}-{identity.st_ino}" for identity in map(os.stat, target.homes)}
    # Other servers' cgroups come and go meanwhile, which os.walk puts up with and Path.rglob does not.
    folders = (step for mount in mounts for step in os.walk(mount))
    return [f"{parent}/{name}" for parent, children, _ in folders for name in names.intersection(children)]


def _in_homes(target, *patterns):
    return paths(path for home in target.homes for pattern in patterns for path in home.glob(pattern))


def _logs(target):
    with contextlib.closing(sqlite3.connect(f"file:{target.data}/logs.db?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT job FROM logs UNION SELECT job FROM entries UNION SELECT job FROM discards")
        return [f"logs of the job with the key {job}" for (job,) in rows]


def paths(found):
    return [f"the path {path}" for path in found]


def processes(pids):
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            found.append(f"the process {pid}, {' '.join(process.cmdline())}, in {process.cwd()}")
    return found
