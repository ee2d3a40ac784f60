"""Questions about the processes of a server under test."""

import os

import psutil

from batchyard.host import linux


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def has_cgroup():
    """Whether an agent that this process starts can make cgroups."""
    return os.access(f"{linux.own_cgroup()}/cgroup.procs", os.W_OK)
