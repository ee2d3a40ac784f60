"""What clients write about nodes."""

from typing import Annotated

from batchyard.model.errors import PropertyError
from batchyard.model.specs.fields import Name, Time, at_most
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.wire import Spec


class Reboot(Spec, frozen=True, kw_only=True):
    node_reboot_option: DrainOption = DrainOption.REQUEUE


class Reimage(Spec, frozen=True, kw_only=True):
    node_reimage_option: DrainOption = DrainOption.REQUEUE


class SchedulingStop(Spec, frozen=True, kw_only=True):
    node_disable_scheduling_option: DrainOption = DrainOption.REQUEUE

    def check(self) -> None:
        if self.node_disable_scheduling_option is DrainOption.RETAINED_DATA:
            problem = "expected one of requeue, terminate, taskcompletion"
            raise PropertyError("nodeDisableSchedulingOption", problem, self.node_disable_scheduling_option)


class Deallocation(Spec, frozen=True, kw_only=True):
    node_deallocate_option: DrainOption = DrainOption.REQUEUE


class NodeUserChange(Spec, frozen=True, kw_only=True):
    """Nobody can log in to a node, so credentials are not kept."""

    ignored = frozenset({"password", "sshPublicKey"})

    expiry_time: Time | None = None


class NodeUserSpec(NodeUserChange, frozen=True, kw_only=True):
    name: Annotated[Name, at_most(256)]
    is_admin: bool = False
