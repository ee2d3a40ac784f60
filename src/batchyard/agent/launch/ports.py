"""Hands out TCP ports that no other gang on the machine has.

A port's lease is an abstract Unix socket named after it. Such names belong to the network namespace, just as ports
do, and the kernel frees them when their holder dies.
"""

import errno
import random
import resource
import socket
from collections import deque
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from batchyard.agent.launch.meeting_ports import MeetingPorts
from batchyard.agent.pressure import most_members
from batchyard.host import linux
from batchyard.model.records import Failure

# Most services listen lower down, and Kubernetes diverts the ports in the gap even if nothing is bound to them.
_CANDIDATES = (range(20000, 30000), range(32768, 65536))
_USUAL_EPHEMERAL = range(32768, 61000)
_ENOUGH_PORTS = 4096


class PortLease(NamedTuple):
    port: int
    holder: socket.socket


class Ports:
    def __init__(self, address: str) -> None:
        self.meetings = MeetingPorts()
        self._address = address
        self._leases: dict[tuple[str, ...], list[PortLease]] = {}
        self._leased = 0

    def find(self, parts: tuple[str, ...], count: int) -> tuple[int, ...] | Failure:
        """Lease all of them to a directory, or none."""
        if self._leased + count > most_members():
            limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
            return self._failure(count, f"the agent may open only {limit} files; raise `ulimit -Hn` for the server")
        found: list[PortLease] = []
        try:
            self._gather(found, count)
            cause = f"only {len(found)} are free"
        except OSError as error:
            cause = str(error.strerror)
        if len(found) < count:
            self.release(found)
            return self._failure(count, cause)
        self._leases.setdefault(parts, []).extend(found)
        return tuple(lease.port for lease in found)

    def take_under(self, parts: tuple[str, ...]) -> list[PortLease]:
        """The leases at or below a directory. They hold until they are passed to `release`."""
        covered = [path for path in self._leases if path[: len(parts)] == parts]
        return [lease for path in covered for lease in self._leases.pop(path)]

    def release(self, leases: list[PortLease]) -> None:
        for lease in leases:
            lease.holder.close()
            # Last in line, so that a straggler of one attempt does not meet the next.
            self._queue.append(lease.port)
        self._leased -= len(leases)

    @cached_property
    def _queue(self) -> deque[int]:
        """The ports that we have not leased. Each agent has an order of its own."""
        ports = [port for stretch in _CANDIDATES for port in stretch]
        random.shuffle(ports)
        # Any outgoing connection could take an ephemeral port before its member binds it.
        ephemeral = _ephemeral_ports()
        safe = [port for port in ports if port not in ephemeral]
        return deque(safe if len(safe) >= _ENOUGH_PORTS else sorted(ports, key=ephemeral.__contains__))

    def _gather(self, found: list[PortLease], count: int) -> None:
        hosts = (self._address, "::" if socket.has_dualstack_ipv6() else "0.0.0.0")
        for _ in range(len(self._queue)):
            if len(found) >= count:
                return
            if lease := _lease(self._queue[0], hosts):
                self._queue.popleft()
                self._leased += 1
                found.append(lease)
            else:
                self._queue.rotate(-1)

    def _failure(self, count: int, cause: str) -> Failure:
        message = f"Cannot find {count} free TCP ports at {self._address}: {cause}."
        return Failure(code="PortsUnavailable", message=message, category="servererror")


def _lease(port: int, hosts: tuple[str, ...]) -> PortLease | None:
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0batchyard-port-{port}")
        for host in hosts:
            _try_binding(host, port)
    except OSError as error:
        holder.close()
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            return None
        raise
    return PortLease(port, holder)


def _try_binding(host: str, port: int) -> None:
    """Without SO_REUSEADDR, as a member may not set it either."""
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
        if trial.family == socket.AF_INET6:
            trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        trial.bind((host, port))


def _ephemeral_ports() -> range:
    with suppress(OSError, ValueError):
        first, last = map(int, linux.read("/proc/sys/net/ipv4/ip_local_port_range").split())
        return range(first, last + 1)
    return _USUAL_EPHEMERAL
