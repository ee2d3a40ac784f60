"""`batchyard coordinator`: the coordination service by itself, for processes that something else starts."""

import asyncio
import math
import re
import secrets
import signal
import sys
from dataclasses import replace

from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.model.addresses import join_host_port, split_host_port
from batchyard.model.protocol.coordinator import Peer
from batchyard.model.specs.gangs import MOST_MEMBERS, check_role_name
from batchyard.training.coordination.coordinator import Coordinator
from batchyard.training.coordination.roster import Policy
from batchyard.training.coordination.server import CoordinationServer, ListenError

_ADDRESS = re.compile(r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_.-]+):(?P<port>[0-9]{1,5})")
_ROLE = re.compile(r"(?P<name>[^=]*)=(?P<count>-?[0-9]{1,18})")


def serve(
    listen: str, roles: list[str], *, heartbeat_timeout: float | None, register_timeout: float, shutdown_timeout: float
) -> None:
    """Returns after SIGINT or SIGTERM."""
    address = _ADDRESS.fullmatch(listen)
    if address is None or int(address["port"]) > 65535:
        raise InputError(f"--listen takes HOST:PORT, such as 127.0.0.1:7000, not {listen!r}")
    policy = Policy(
        register_timeout=_seconds("--register-timeout", register_timeout),
        shutdown_timeout=_seconds("--shutdown-timeout", shutdown_timeout),
    )
    if heartbeat_timeout is not None:
        silence = _seconds("--heartbeat-timeout", heartbeat_timeout)
        policy = replace(policy, jax_heartbeat_timeout=silence, tensorflow_heartbeat_timeout=silence)
    host, port = split_host_port(listen)
    asyncio.run(_serve(Coordinator(_peers(roles), policy, secrets.randbits(64)), host, int(port)))


def _seconds(option: str, value: float) -> float:
    if not 0 < value < math.inf:
        raise InputError(f"{option} takes a number of seconds above 0, not {value:g}")
    return value


def _peers(roles: list[str]) -> list[Peer]:
    counts: dict[str, int] = {}
    for text in roles:
        if (role := _ROLE.fullmatch(text)) is None:
            raise InputError(f"--role takes NAME=COUNT, such as worker=4, not {text!r}")
        try:
            name = check_role_name(role["name"])
        except ValueError as error:
            raise InputError(f"--role {text}: {error}") from None
        if name in counts:
            raise InputError(f"the role {name} is listed twice")
        counts[name] = int(role["count"])
        if counts[name] < 1:
            raise InputError(f"--role {text}: a role has at least 1 task")
    if (total := sum(counts.values())) > MOST_MEMBERS:
        raise InputError(f"the roles may have {MOST_MEMBERS} tasks in all, and these have {total}")
    return [Peer(role=name, index=index, node_id="", address="") for name in counts for index in range(counts[name])]


async def _serve(coordinator: Coordinator, host: str, port: int) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    server = CoordinationServer(coordinator, lambda report: print(printable(report.message), file=sys.stderr))
    try:
        port = await server.start(join_host_port(host, port))
    except ListenError as error:
        raise CommandError(str(error)) from None
    print(f"Coordinating at {join_host_port(host, port)}", flush=True)
    await stopping.wait()
    await server.stop()
