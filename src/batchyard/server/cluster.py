"""Readies a server for the Ray engine, on a head of its own or on the user's cluster."""

import asyncio
import ipaddress
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing

import psutil

from batchyard.client.datadir import keep_private, write_private
from batchyard.engines.base import Engine
from batchyard.engines.ray.control_store import (
    ControlStore,
    WrongCertificateError,
    WrongTokenError,
    uses_tls,
    uses_token,
)
from batchyard.engines.ray.engine import RayEngine
from batchyard.engines.ray.frames import DriverSettings
from batchyard.engines.ray.setup.handshake import check_ray
from batchyard.engines.ray.setup.head import Head
from batchyard.engines.ray.setup.launching import COMMON_VARIABLES, ray_version
from batchyard.server.options import RayOptions, ServerError, ServerOptions


class ClusterSetup:
    """`ip` is the address that the server listens on. Sets Ray's variables in this process."""

    def __init__(self, options: ServerOptions, ray: RayOptions, ip: str) -> None:
        ray_version()
        _check_reachable(ip, own_head=ray.address is None)
        if ray.address is not None and not (uses_tls() or ray.is_plain):
            raise ServerError(
                "Jobs' environments would cross the network in the clear, as RAY_USE_TLS is not set. Run the cluster "
                "with TLS and set Ray's variables for it here too, or give --plain-ray if you trust the network."
            )
        self._ray, self._ip = ray, ip
        self._head: Head | None = None
        data = options.data
        try:
            data.ray.mkdir(mode=0o700, exist_ok=True)
            self._id = keep_private(data.ray / "cluster-id", secrets.token_hex(8))
            if ray.address is None:
                secret = keep_private(data.join_secret, secrets.token_hex(32))
                self._head = Head(data.ray, ip, ray.port, secret, options.task_user)
                write_private(data.head_address, f"{self._head.address}\n")
            else:
                data.head_address.unlink(missing_ok=True)
        except OSError as fault:
            raise ServerError(f"Cannot use {data.ray}: {fault.strerror}.") from fault
        os.environ.update(COMMON_VARIABLES)
        if self._head is not None:
            # It would take precedence over the file.
            os.environ.pop("RAY_AUTH_TOKEN", None)
            os.environ.update(self._head.node.access)

    @property
    def is_open(self) -> bool:
        """Whether any process on a machine can use Ray, and so run code as Ray's user."""
        return not uses_token()

    def engine(self) -> Engine:
        settings = DriverSettings(
            address=self._head.address if self._head else str(self._ray.address),
            node_ip=self._ip if self._head else None,
            cluster_id=self._id,
            lease_seconds=self._ray.lease_seconds,
            shared=self._head is None,
        )
        return RayEngine(settings)

    @asynccontextmanager
    async def running(self, keep_tasks: Callable[[], bool]) -> AsyncIterator[None]:
        if self._head is None:
            await asyncio.to_thread(_check_users_cluster, str(self._ray.address))
            yield
            return
        if not self._head.node.adopt():
            await asyncio.to_thread(self._head.node.end)
            _check_port(self._ip, self._ray.port)
        async with self._head.running(keep=keep_tasks):
            yield


def _check_reachable(ip: str, *, own_head: bool) -> None:
    address = ipaddress.ip_address(ip)
    # Ray swaps a loopback address for one of its own choosing.
    if address.is_unspecified or (address.is_loopback and own_head):
        raise ServerError(f"Other machines cannot reach this server at {ip}. Give --host the address by which they do.")


def _check_port(ip: str, port: int) -> None:
    try:
        socket.create_server((ip, port), family=socket.AF_INET6 if ":" in ip else socket.AF_INET).close()
    except OSError as fault:
        cause = os.strerror(fault.errno or 0)
        raise ServerError(f"The Ray head cannot listen on port {port}: {cause}. Choose a --ray-port.") from fault


def _check_users_cluster(address: str) -> None:
    try:
        with closing(ControlStore.from_environment(address)) as store:
            check_ray(store)
    except WrongCertificateError as fault:
        raise ServerError(f"{fault} Set RAY_TLS_CA_CERT to the authority that signed the head's.") from None
    except WrongTokenError as fault:
        remedy = "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN_PATH to a file that holds the cluster's."
        raise ServerError(f"{fault} {remedy}") from None
    if not any(process.info["name"] == "raylet" for process in psutil.process_iter(["name"])):
        raise ServerError(
            "The server must run on a machine of the Ray cluster. "
            f"Make this one such with: ray start --address={address} --num-cpus=0 --num-gpus=0"
        )
