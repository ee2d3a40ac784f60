"""The hosts that Ray's control store knows."""

from typing import Any

import msgspec
import ray

from batchyard.engines.ray.calls import off_loop

ID_LABEL = "ray.io/node-id"


class Host(msgspec.Struct, kw_only=True, frozen=True):
    id: str
    name: str
    address: str
    # A host that Ray has declared dead never returns: the same computer joins again as a new one.
    alive: bool
    resources: dict[str, float]
    labels: dict[str, str]

    @property
    def cores(self) -> int:
        return int(self.resources.get("CPU", 0))

    @property
    def gpus(self) -> int:
        return int(self.resources.get("GPU", 0))

    @property
    def users_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.labels.items() if not key.startswith("ray.io/")}


async def fetch_hosts() -> dict[str, Host]:
    """Waits while the head is away."""
    return {node["NodeID"]: _host(node) for node in await off_loop(ray.nodes)}


def _host(node: dict[str, Any]) -> Host:
    return Host(
        id=node["NodeID"],
        name=node["NodeManagerHostname"],
        address=node["NodeManagerAddress"],
        alive=node["Alive"],
        resources=node["Resources"],
        labels=node["Labels"],
    )
