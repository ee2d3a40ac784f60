"""What a server is asked to be."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from batchyard.client.datadir import DataDirectory
from batchyard.host.gpus import parse_gpus


class ServerError(Exception):
    """The server cannot be started or stopped; the message says why."""


@dataclass(frozen=True)
class RayOptions:
    # The head of the user's cluster. Without it the server keeps a head of its own, on `port`.
    address: str | None = None
    port: int = 6379
    # How long a machine that is out of touch with the head goes on running its tasks.
    lease_seconds: float = 60
    # Whether the user's cluster may be one without TLS.
    is_plain: bool = False


@dataclass(frozen=True)
class ServerOptions:
    data: DataDirectory
    host: str = "127.0.0.1"
    # 0 takes any free port.
    port: int = 7420
    certificate: Path | None = None
    private_key: Path | None = None
    # Without a certificate, a server makes its own for all but loopback, unless it has this.
    plain_http: bool = False
    # Names and addresses that lead other machines here, in canonical form. Users are told the first.
    public_hosts: tuple[str, ...] = ()
    # Leave agents and their tasks running at a stop, for the next server to take over.
    keep_tasks: bool = False
    # A count or a list of ids. Without it BATCHYARD_GPUS counts, and without that the machine is searched.
    gpus: str | None = None
    # Tasks that are not elevated run as this user.
    task_user: str | None = None
    # With less free disk space than this, nodes take no work.
    least_free_bytes: int = 128 * 2**20
    # The folders behind the mounts of pools, by relativeMountPath.
    mounts: Mapping[str, Path] = field(default_factory=dict)
    # None for the local engine.
    ray: RayOptions | None = None
    # Only a background server has this, and exits after so long with nothing to do.
    idle_seconds: float | None = None
    # Whether it runs in a thread of another program.
    is_embedded: bool = False
    # Without these the account has the name and key that the data directory keeps, or makes.
    account: str | None = None
    key: str | None = field(default=None, repr=False)

    @property
    def is_background(self) -> bool:
        return self.idle_seconds is not None

    @property
    def own_flags(self) -> tuple[str, ...]:
        """Those that start this server again, if it has an engine, task user, address or TLS of its own."""
        if not (self.ray or self.task_user or self.certificate) and self.host in ("127.0.0.1", "localhost"):
            return ()
        given: dict[str, object] = {
            "--engine": self.ray and "ray",
            "--host": _unless(self.host, ServerOptions.host),
            "--port": _unless(self.port, ServerOptions.port),
            "--tls-cert": self.certificate and self.certificate.absolute(),
            "--tls-key": self.private_key and self.private_key.absolute(),
            "--task-user": self.task_user,
            "--gpus": self.gpus,
            "--min-free-disk": _unless(self.least_free_bytes, ServerOptions.least_free_bytes),
        }
        if self.ray:
            given["--ray-address"] = self.ray.address
            given["--ray-port"] = _unless(self.ray.port, RayOptions.port)
            given["--lease"] = _unless(self.ray.lease_seconds, RayOptions.lease_seconds)
        words = [word for flag, value in given.items() if value is not None for word in (flag, str(value))]
        if self.ray and self.ray.is_plain:
            words.append("--plain-ray")
        words += ["--plain-http"] if self.plain_http else []
        words += [word for host in self.public_hosts for word in ("--public-host", host)]
        words += [word for name, folder in self.mounts.items() for word in ("--mount", f"{name}={folder}")]
        return (*words, "--keep-tasks") if self.keep_tasks else tuple(words)


def _unless(value: object, usual: object) -> object:
    return None if value == usual else value


def named_gpus(option: str | None) -> tuple[str, ...] | None:
    """Those of --gpus or else BATCHYARD_GPUS. None if the machine is to be searched."""
    source, gpus = "--gpus", option
    if gpus is None:
        source, gpus = "BATCHYARD_GPUS", os.environ.get("BATCHYARD_GPUS") or None
    try:
        return None if gpus is None else parse_gpus(gpus)
    except ValueError as fault:
        raise ServerError(f"Cannot use {source}: {fault}.") from None
