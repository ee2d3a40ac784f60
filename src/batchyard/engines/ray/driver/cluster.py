"""The Ray cluster as one server uses it: its hosts, and the named actors that hold them."""

from dataclasses import dataclass, field
from typing import Any

import ray
import ray.cloudpickle

from batchyard.engines.ray import NODE_RESOURCE
from batchyard.engines.ray.calls import off_loop
from batchyard.engines.ray.host import actor
from batchyard.engines.ray.hosts import Host

_SIZE_LABEL = "vm-size"
_HOST_LABEL = "ray.io/node-id"

_pickling: Any = ray.cloudpickle
_pickling.register_pickle_by_value(actor)
_MachineActor: Any = ray.remote(actor.MachineActor)


@dataclass
class RayCluster:
    namespace: str
    shared: bool
    hosts: dict[str, Host] = field(default_factory=dict)
    # The machine name that each host serves.
    claims: dict[str, str] = field(default_factory=dict)
    # The hosts whose Batchyard differs from ours.
    incompatible: set[str] = field(default_factory=set)

    def is_alive(self, host: str) -> bool:
        return host in self.hosts and self.hosts[host].alive

    def takes_work(self, host: Host) -> bool:
        return host.resources.get("CPU" if self.shared else NODE_RESOURCE, 0) >= 1

    def demand(self, vm_size: str, host: str) -> dict[str, Any]:
        """The options of an actor on that host, or on any that suits if none is given.

        On a shared cluster, what a host has is known only once it is found. So the first actor asks for one CPU.
        """
        selector = {_HOST_LABEL: host} if host else self._selector(vm_size)
        if not self.shared:
            return {"num_cpus": 0, "resources": {NODE_RESOURCE: 1}, "label_selector": selector}
        whole = self.hosts[host].resources if host in self.hosts else {}
        return {"num_cpus": whole.get("CPU", 1), "num_gpus": whole.get("GPU", 0), "label_selector": selector}

    async def create(self, name: str, demand: dict[str, Any]) -> Any:
        """Or find the actor, if it exists. One that fits nowhere yet is what Ray's autoscaler acts on."""
        holds_host = not self.shared or demand["label_selector"].get(_HOST_LABEL) in self.hosts
        options = _MachineActor.options(
            name=name, namespace=self.namespace, lifetime="detached", get_if_exists=True, **demand
        )
        return await off_loop(lambda: options.remote(f"{self.namespace}/{name}", holds_host))

    async def find(self, name: str) -> Any:
        return await off_loop(lambda: ray.get_actor(name, self.namespace))

    async def kill(self, handle: Any) -> None:
        await off_loop(lambda: ray.kill(handle))

    async def names(self) -> set[str]:
        actors: Any = await off_loop(lambda: ray.util.list_named_actors(all_namespaces=True))
        return {each["name"] for each in actors if each["namespace"] == self.namespace}

    def _selector(self, vm_size: str) -> dict[str, str]:
        selector = {}
        # Dead hosts count too, so that a machine is not replaced by one of another size.
        sizes = {host.labels.get(_SIZE_LABEL, "") for host in self.hosts.values()}
        if matching := sorted(size for size in sizes if size and size.casefold() == vm_size.casefold()):
            selector[_SIZE_LABEL] = f"in({','.join(matching)})"
        if self.incompatible:
            selector[_HOST_LABEL] = f"!in({','.join(sorted(self.incompatible))})"
        return selector
