"""Questions about the processes of a server under test."""

import os

import psutil

from batchyard.host import linux
from tests.support.waiting import wait_for


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def shims_of(agent):
    """Its fork server comes first."""
    return [each for each in psutil.Process(agent).children(recursive=True) if each.name().startswith("batchyard-")]


def kill_with_shims(agent):
    """In an order that lets none of them act on the death of another, so that the tasks live on."""
    victims = [psutil.Process(agent), *shims_of(agent)]
    victims[0].suspend()
    for victim in (*victims[1:], victims[0]):
        victim.kill()
        wait_for(lambda pid=victim.pid: not is_alive(pid))


def has_cgroup():
    """Whether an agent that this process starts can make cgroups."""
    return os.access(f"{linux.own_cgroup()}/cgroup.procs", os.W_OK)
