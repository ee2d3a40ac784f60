"""What clients write about pools and nodes."""

from enum import StrEnum
from typing import Annotated, Any

from batchyard.model.errors import PropertyError
from batchyard.model.specs.containers import ContainerConfiguration
from batchyard.model.specs.fields import (
    READ_ONLY,
    DisplayName,
    Id,
    MetadataItem,
    Name,
    Opaque,
    Recorded,
    RetryLimit,
    at_most,
    between,
    duration,
    without_secrets,
)
from batchyard.model.specs.processes import CommandSpec, PackageReferences
from batchyard.model.specs.wire import Check, Spec, decode, encode
from batchyard.model.times import HOUR, MINUTE, SECOND

MOST_NODES = 10_000
MOST_SLOTS = 256

_POOL_READ_ONLY = READ_ONLY | {
    "allocationState",
    "allocationStateTransitionTime",
    "autoScaleRun",
    "currentDedicatedNodes",
    "currentLowPriorityNodes",
    "currentNodeCommunicationMode",
    "identity",
    "resizeErrors",
}


def _check_machine_configuration(given: dict[str, Any]) -> dict[str, Any]:
    configuration: dict[str, Any] = without_secrets(given)
    if given.get("containerConfiguration") is not None:
        # This part has an effect, so it is checked, and keeps its registries' passwords.
        try:
            containers = decode(ContainerConfiguration, given["containerConfiguration"])
        except PropertyError as error:
            raise error.under("containerConfiguration") from None
        configuration["containerConfiguration"] = encode(containers)
    image = configuration.get("imageReference")
    if isinstance(image, dict) and "publisher" in image:
        image.setdefault("version", "latest")
    return configuration


NodeCount = Annotated[int, between(0, MOST_NODES)]
SlotCount = Annotated[int, between(1, MOST_SLOTS)]
ResizeTimeout = Annotated[str, duration(shortest=5 * MINUTE)]
VmSize = Annotated[Name, Check(str.lower)]
MachineConfiguration = Annotated[Opaque, Check(_check_machine_configuration)]
EvaluationInterval = Annotated[str, duration(shortest=SECOND, longest=168 * HOUR)]


class FillType(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


class JobOrder(StrEnum):
    NONE = "none"
    CREATION_TIME = "creationtime"


class CommunicationMode(StrEnum):
    DEFAULT = "default"
    CLASSIC = "classic"
    SIMPLIFIED = "simplified"


class DrainOption(StrEnum):
    """What becomes of a node's running tasks when it is taken out of service."""

    REQUEUE = "requeue"
    TERMINATE = "terminate"
    TASK_COMPLETION = "taskcompletion"
    RETAINED_DATA = "retaineddata"


class SchedulingPolicy(Spec, frozen=True, kw_only=True):
    node_fill_type: FillType = FillType.SPREAD
    job_default_order: JobOrder = JobOrder.NONE


class StartTask(CommandSpec, frozen=True, kw_only=True):
    max_task_retry_count: RetryLimit = 0
    wait_for_success: bool = True


class CertificateReference(Spec, frozen=True, kw_only=True):
    thumbprint: Name
    thumbprint_algorithm: Name
    store_location: str | None = None
    store_name: str | None = None
    visibility: tuple[str, ...] = ()


class PoolTemplate(Spec, frozen=True, kw_only=True):
    """A pool without its id, as an auto pool is described."""

    display_name: DisplayName | None = None
    vm_size: VmSize = "local"
    target_dedicated_nodes: NodeCount = 0
    target_low_priority_nodes: NodeCount = 0
    resize_timeout: ResizeTimeout = "PT15M"
    task_slots_per_node: SlotCount = 1
    task_scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    enable_inter_node_communication: bool = False
    start_task: StartTask | None = None
    metadata: tuple[MetadataItem, ...] = ()
    virtual_machine_configuration: MachineConfiguration | None = None
    cloud_service_configuration: Recorded | None = None
    network_configuration: Recorded | None = None
    upgrade_policy: Recorded | None = None
    vm_sku_profile: Recorded | None = None
    resource_tags: Recorded | None = None
    mount_configuration: tuple[Recorded, ...] = ()
    user_accounts: tuple[Recorded, ...] = ()
    application_licenses: tuple[str, ...] = ()
    target_node_communication_mode: CommunicationMode | None = None
    application_package_references: PackageReferences = ()
    certificate_references: tuple[CertificateReference, ...] = ()
    enable_auto_scale: bool = False
    auto_scale_formula: str | None = None
    auto_scale_evaluation_interval: EvaluationInterval | None = None
    intercepted: bool = False

    def check(self) -> None:
        if not self.enable_auto_scale:
            if self.auto_scale_formula:
                raise PropertyError("autoScaleFormula", "needs enableAutoScale")
        elif not self.auto_scale_formula:
            raise PropertyError("autoScaleFormula", "enableAutoScale needs one", code="MissingRequiredProperty")
        elif self.target_dedicated_nodes or self.target_low_priority_nodes:
            name = "targetDedicatedNodes" if self.target_dedicated_nodes else "targetLowPriorityNodes"
            raise PropertyError(name, "cannot be combined with enableAutoScale, as the formula sets it")

    def is_admin(self, username: str | None) -> bool:
        levels = (user.get("elevationLevel") for user in self.user_accounts if user.get("name") == username)
        return any(str(level).lower() == "admin" for level in levels)

    @property
    def containers(self) -> ContainerConfiguration:
        return decode(
            ContainerConfiguration, (self.virtual_machine_configuration or {}).get("containerConfiguration", {})
        )


class PoolSpec(PoolTemplate, frozen=True, kw_only=True):
    ignored = _POOL_READ_ONLY

    id: Id


class PoolPatch(Spec, frozen=True, kw_only=True):
    """Each field that is given replaces the PoolSpec field of the same name."""

    ignored = _POOL_READ_ONLY | {"id"}
    fixed = frozenset(PoolSpec.__struct_encode_fields__)

    display_name: DisplayName | None = None
    vm_size: VmSize | None = None
    task_slots_per_node: SlotCount | None = None
    task_scheduling_policy: SchedulingPolicy | None = None
    enable_inter_node_communication: bool | None = None
    start_task: StartTask | None = None
    metadata: tuple[MetadataItem, ...] | None = None
    virtual_machine_configuration: MachineConfiguration | None = None
    network_configuration: Recorded | None = None
    upgrade_policy: Recorded | None = None
    vm_sku_profile: Recorded | None = None
    resource_tags: Recorded | None = None
    mount_configuration: tuple[Recorded, ...] | None = None
    user_accounts: tuple[Recorded, ...] | None = None
    application_package_references: PackageReferences | None = None
    certificate_references: tuple[CertificateReference, ...] | None = None
    target_node_communication_mode: CommunicationMode | None = None


class PoolProperties(Spec, frozen=True, kw_only=True):
    """Replaces the PoolSpec fields of the same names; one that is left out is removed."""

    ignored = _POOL_READ_ONLY | set(PoolSpec.__struct_encode_fields__)

    start_task: StartTask | None = None
    metadata: tuple[MetadataItem, ...] = ()
    target_node_communication_mode: CommunicationMode | None = None
    application_package_references: PackageReferences = ()
    certificate_references: tuple[CertificateReference, ...] = ()


class AutoScaleChange(Spec, frozen=True, kw_only=True):
    auto_scale_formula: str | None = None
    auto_scale_evaluation_interval: EvaluationInterval | None = None


class AutoScaleTrial(Spec, frozen=True, kw_only=True):
    auto_scale_formula: str


class Resize(Spec, frozen=True, kw_only=True):
    target_dedicated_nodes: NodeCount | None = None
    target_low_priority_nodes: NodeCount | None = None
    resize_timeout: ResizeTimeout = "PT15M"
    node_deallocation_option: DrainOption = DrainOption.REQUEUE

    def check(self) -> None:
        if self.target_dedicated_nodes is None and self.target_low_priority_nodes is None:
            problem = "give this, targetLowPriorityNodes or both"
            raise PropertyError("targetDedicatedNodes", problem, code="MissingRequiredProperty")


class NodeRemoval(Spec, frozen=True, kw_only=True):
    node_list: Annotated[tuple[str, ...], at_most(100)]
    resize_timeout: ResizeTimeout = "PT15M"
    node_deallocation_option: DrainOption = DrainOption.REQUEUE

    def check(self) -> None:
        if not self.node_list:
            raise PropertyError("nodeList", "must name at least one node")
