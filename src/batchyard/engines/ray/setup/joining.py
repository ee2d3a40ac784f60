"""Keeps this machine in a server's Ray cluster."""

import asyncio
import json
import signal
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batchyard.engines.base import EngineError
from batchyard.engines.local.engine import end_orphans
from batchyard.engines.ray import DIRECTORY_VARIABLE, NODE_RESOURCE
from batchyard.engines.ray.control_store import HeadUnreachableError
from batchyard.engines.ray.leases import LeaseKeeper
from batchyard.engines.ray.setup.certificates import control_store
from batchyard.engines.ray.setup.handshake import Terms, read_terms
from batchyard.engines.ray.setup.launching import RayNode
from batchyard.host import linux
from batchyard.host.home import Home

_POLL_SECONDS = 0.5
_SECONDS_BETWEEN_TRIES = 2
_SECONDS_FOR_AGENT = 30
# After so many the tasks are given up, as no server could reach them.
_MOST_FAILED_STARTS = 3


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What this machine brings."""

    address: str
    cores: int
    gpus: tuple[str, ...]
    labels: Mapping[str, str]
    # Where its agent keeps the nodes.
    directory: Path


def address_towards(host: str, port: int) -> str:
    """This machine's address on the route to the host. No packet is sent."""
    family, kind, _, _, target = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        return str(probe.getsockname()[0])


class JoinedNode:
    """The agent and its tasks outlive each Ray node, for as long as the lease is renewed."""

    def __init__(
        self, head: str, secret: str, terms: Terms, directory: Path, offer: Offer, say: Callable[[str], None]
    ) -> None:
        self._head = head
        self._secret = secret
        self._directory = directory
        self._offer = offer
        self._say = say
        self._home = Home(offer.directory)
        self._node = self._node_for(terms)

    def _node_for(self, terms: Terms) -> RayNode:
        offer = self._offer
        options = [
            f"--address={terms.head}",
            f"--node-ip-address={offer.address}",
            f"--num-cpus={offer.cores}",
            f"--num-gpus={len(offer.gpus)}",
            f"--resources={json.dumps({NODE_RESOURCE: 1})}",
        ]
        if offer.labels:
            options.append(f"--labels={json.dumps(dict(offer.labels), sort_keys=True)}")
        variables = {DIRECTORY_VARIABLE: str(offer.directory), "CUDA_VISIBLE_DEVICES": ",".join(offer.gpus)}
        node = RayNode(self._directory, options, variables)
        node.certify(self._secret, offer.address)
        return node

    def keep_until(self, stop: threading.Event, hurry: threading.Event) -> None:
        """`hurry` cuts short the tasks' grace.

        Raises EngineError if the first start fails, or the cluster will no longer have this machine.
        """
        with LeaseKeeper(self._home, control_store(self._head, self._secret), grants=False):
            try:
                if not self._node.adopt():
                    self._node.start(stop)
                while not stop.is_set():
                    self._say(f"Joined the cluster at {self._head} as {self._offer.address}.")
                    while self._node.is_running() and not stop.wait(_POLL_SECONDS):
                        pass
                    if not stop.is_set():
                        log = self._node.log
                        self._say(f"This machine's Ray node has ended, and will join again; its log is {log}.")
                        self._node.end()
                        self._rejoin(stop)
                self._let_tasks_save(hurry)
            finally:
                # The node goes first, so that the tasks' end counts as the machine's loss and not as their failure.
                self._node.end()
                self._end_agent()

    def _rejoin(self, stop: threading.Event) -> None:
        last_problem, failed_starts = "", 0
        while not stop.wait(_SECONDS_BETWEEN_TRIES if last_problem else 0):
            self._end_orphans()
            try:
                terms = read_terms(self._head, self._secret)
            except HeadUnreachableError as fault:
                problem = str(fault)
            else:
                try:
                    self._node = self._node_for(terms)
                    self._node.start(stop)
                    return
                except EngineError as fault:
                    problem, failed_starts = str(fault), failed_starts + 1
            if failed_starts >= _MOST_FAILED_STARTS:
                self._end_agent()
            if problem != last_problem:
                self._say(f"{problem} Still trying.")
            last_problem = problem

    def _let_tasks_save(self, hurry: threading.Event) -> None:
        """Returns when the agent removes the mark or exits, or has not touched it for so long that it must hang."""
        mark = self._home.leaving_mark
        with suppress(OSError, ValueError):
            if not self._home.is_occupied():
                return
            agent = self._home.pid_file.read_text()
            mark.touch()
            linux.signal_all([int(agent)], signal.SIGUSR1)
            touched, deadline = None, 0.0
            while not hurry.wait(_POLL_SECONDS) and self._home.is_occupied():
                latest = mark.stat().st_mtime_ns
                if touched is None:
                    self._say("Waiting for running tasks to save their work. Signal again to cut their grace short.")
                if latest != touched:
                    touched, deadline = latest, time.monotonic() + _SECONDS_FOR_AGENT
                if time.monotonic() > deadline or self._home.pid_file.read_text() != agent:
                    return

    def _end_agent(self) -> None:
        deadline = time.monotonic() + _SECONDS_FOR_AGENT
        while self._home.is_occupied():
            # A second SIGTERM cuts the tasks' grace short. An agent that has just started has yet to write its id.
            with suppress(ValueError):
                number = signal.SIGTERM if time.monotonic() < deadline else signal.SIGKILL
                linux.signal_all([int(self._home.pid_file.read_text())], number)
            time.sleep(_POLL_SECONDS)
        self._end_orphans()

    def _end_orphans(self) -> None:
        """With neither an agent nor a node to start one, nothing else would. The lease is then needed no longer."""
        if not self._home.is_occupied():
            if not self._home.was_left_clean():
                asyncio.run(end_orphans(self._home))
            self._home.lease.revoke()
