"""The Ray cluster as one server uses it: its hosts, and the named actor that holds each of those that it has taken."""

from dataclasses import dataclass, field
from typing import Any

import ray
import ray.cloudpickle

from batchyard.engines.ray import NODE_RESOURCE
from batchyard.engines.ray.calls import off_loop
from batchyard.engines.ray.host import actor
from batchyard.engines.ray.hosts import ID_LABEL, Host

_pickling: Any = ray.cloudpickle
_pickling.register_pickle_by_value(actor)
_MachineActor: Any = ray.remote(actor.MachineActor)


def actor_name(host: str) -> str:
    return f"host-{host}"


@dataclass
class RayCluster:
    namespace: str
    shared: bool
    hosts: dict[str, Host] = field(default_factory=dict)

    def is_alive(self, host: str) -> bool:
        return host in self.hosts and self.hosts[host].alive

    def takes_work(self, host: Host) -> bool:
        return host.resources.get("CPU" if self.shared else NODE_RESOURCE, 0) >= 1

    async def create(self, host: Host) -> Any:
        """Or find the host's actor, if it exists. On a shared cluster it waits until no other work is left there."""
        whole = {"num_cpus": host.resources.get("CPU", 0), "num_gpus": host.resources.get("GPU", 0)}
        options = _MachineActor.options(
            name=actor_name(host.id),
            namespace=self.namespace,
            lifetime="detached",
            get_if_exists=True,
            label_selector={ID_LABEL: host.id},
            **(whole if self.shared else {"num_cpus": 0, "resources": {NODE_RESOURCE: 1}}),
        )
        return await off_loop(lambda: options.remote(self.namespace))

    async def find(self, name: str) -> Any:
        return await off_loop(lambda: ray.get_actor(name, self.namespace))

    async def kill(self, handle: Any) -> None:
        await off_loop(lambda: ray.kill(handle))

    async def names(self) -> set[str]:
        actors: Any = await off_loop(lambda: ray.util.list_named_actors(all_namespaces=True))
        return {each["name"] for each in actors if each["namespace"] == self.namespace}
