"""A pool as the management plane writes it, which nests, names and spells some things unlike the Batch API."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from batchyard.api.http import passwords
from batchyard.api.http.replies import Json
from batchyard.api.render.common import present, time
from batchyard.model.errors import PropertyError
from batchyard.model.records import AllocationState, Failure, PoolRecord, PoolState
from batchyard.model.specs.fields import Name, Opaque
from batchyard.model.specs.files import PackageName
from batchyard.model.specs.pools import DrainOption, EvaluationInterval, NodeCount, PoolSpec, ResizeTimeout
from batchyard.model.specs.wire import Spec, decode, encode
from batchyard.model.times import etag

# Properties with the same name and place in both.
_SHARED = frozenset(
    {
        "applicationLicenses",
        "displayName",
        "metadata",
        "mountConfiguration",
        "networkConfiguration",
        "resourceTags",
        "startTask",
        "targetNodeCommunicationMode",
        "taskSchedulingPolicy",
        "taskSlotsPerNode",
        "upgradePolicy",
        "userAccounts",
        "vmSize",
    }
)
_DEPLOYMENTS = ("virtualMachineConfiguration", "cloudServiceConfiguration")
# The path of an object in the Batch API, and one of its keys here and there.
_RENAMED = (
    ("virtualMachineConfiguration", "nodeAgentSkuId", "nodeAgentSKUId"),
    ("virtualMachineConfiguration.imageReference", "id", "virtualMachineImageId"),
    ("networkConfiguration", "dynamicVnetAssignmentScope", "dynamicVNetAssignmentScope"),
    ("networkConfiguration.endpointConfiguration", "inboundNatPools", "inboundNATPools"),
    ("mountConfiguration.cifsMountConfiguration", "userName", "username"),
    ("startTask.userIdentity", "userName", "username"),
)
# Words that start with a capital here. Both planes take them in any case.
_CAPITALISED = (
    "targetNodeCommunicationMode",
    "taskSchedulingPolicy.nodeFillType",
    "taskSchedulingPolicy.jobDefaultOrder",
    "startTask.userIdentity.autoUser.scope",
    "startTask.userIdentity.autoUser.elevationLevel",
    "startTask.containerSettings.workingDirectory",
    "virtualMachineConfiguration.containerConfiguration.type",
)
_TWO_WORDS = {"nonadmin": "NonAdmin", "creationtime": "CreationTime"}


class _Switch(StrEnum):
    ENABLED = "Enabled"
    DISABLED = "Disabled"


class _Deployment(Spec, frozen=True, kw_only=True):
    virtual_machine_configuration: Opaque | None = None
    cloud_service_configuration: Opaque | None = None


class _FixedScale(Spec, frozen=True, kw_only=True):
    target_dedicated_nodes: NodeCount = 0
    target_low_priority_nodes: NodeCount = 0
    resize_timeout: ResizeTimeout = "PT15M"
    node_deallocation_option: DrainOption = DrainOption.REQUEUE


class _AutoScale(Spec, frozen=True, kw_only=True):
    formula: Name
    evaluation_interval: EvaluationInterval | None = None


class _Scale(Spec, frozen=True, kw_only=True):
    fixed_scale: _FixedScale | None = None
    auto_scale: _AutoScale | None = None

    def check(self) -> None:
        if self.fixed_scale is not None and self.auto_scale is not None:
            raise PropertyError("autoScale", "cannot be combined with fixedScale")


class _Package(Spec, frozen=True, kw_only=True):
    id: Name
    version: PackageName | None = None


class _Certificate(Spec, frozen=True, kw_only=True):
    # It ends in ALGORITHM-THUMBPRINT.
    id: Name
    store_location: str | None = None
    store_name: str | None = None
    visibility: tuple[str, ...] = ()


class _Properties(Spec, frozen=True, kw_only=True):
    """Those that the Batch API has in another form."""

    ignored = _SHARED | {
        "allocationState",
        "allocationStateTransitionTime",
        "autoScaleRun",
        "creationTime",
        "currentDedicatedNodes",
        "currentLowPriorityNodes",
        "currentNodeCommunicationMode",
        "lastModified",
        "provisioningState",
        "provisioningStateTransitionTime",
        "resizeOperationStatus",
    }

    deployment_configuration: _Deployment = _Deployment()
    scale_settings: _Scale = _Scale()
    inter_node_communication: _Switch = _Switch.DISABLED
    application_packages: tuple[_Package, ...] = ()
    certificates: tuple[_Certificate, ...] = ()


class PoolResource(Spec, frozen=True, kw_only=True):
    # The account has one identity, whichever a pool asks for.
    ignored = frozenset({"id", "name", "type", "etag", "systemData", "identity", "tags"})

    properties: Opaque


def read(pool_id: str, resource: PoolResource, stored: PoolRecord | None) -> tuple[PoolSpec, DrainOption]:
    """The option says what becomes of the tasks on nodes that the pool loses."""
    try:
        own = decode(_Properties, resource.properties)
    except PropertyError as error:
        raise error.under("properties") from None
    fixed = own.scale_settings.fixed_scale or _FixedScale()
    document = {key: value for key, value in resource.properties.items() if key in _SHARED}
    document |= encode(own.deployment_configuration) | _flat_scale(fixed, own.scale_settings.auto_scale)
    document |= {
        "id": pool_id,
        "enableInterNodeCommunication": own.inter_node_communication is _Switch.ENABLED,
        "applicationPackageReferences": [
            {"applicationId": each.id.rpartition("/")[2], "version": each.version} for each in own.application_packages
        ],
        "certificateReferences": [_certificate_reference(each) for each in own.certificates],
    }
    for path, here, there in _RENAMED:
        _rename(document, path, here, there)
    for owner, key in _words(document):
        owner[key] = owner[key][:1].lower() + owner[key][1:]
    if stored is not None:
        passwords.restore(document, encode(stored.spec))
    try:
        return decode(PoolSpec, document), fixed.node_deallocation_option
    except PropertyError as error:
        raise _as_sent(error) from None


def show(account_id: str, pool: PoolRecord) -> Json:
    spec, document = pool.spec, passwords.hidden(pool.spec)
    for path, here, there in _RENAMED:
        _rename(document, path, there, here)
    for owner, key in _words(document):
        owner[key] = _TWO_WORDS.get(owner[key], owner[key][:1].upper() + owner[key][1:])
    properties = {key: value for key, value in document.items() if key in _SHARED} | present(
        deploymentConfiguration={key: document[key] for key in _DEPLOYMENTS if key in document},
        scaleSettings=_nested_scale(spec),
        interNodeCommunication=_Switch.ENABLED if spec.enable_inter_node_communication else _Switch.DISABLED,
        applicationPackages=[
            present(id=f"{account_id}/applications/{each.application_id}", version=each.version)
            for each in spec.application_package_references
        ],
        certificates=[
            {"id": f"{account_id}/certificates/{each.pop('thumbprintAlgorithm')}-{each.pop('thumbprint')}", **each}
            for each in document.get("certificateReferences", ())
        ],
    )
    return {
        "id": f"{account_id}/pools/{spec.id}",
        "name": spec.id,
        "type": "Microsoft.Batch/batchAccounts/pools",
        "etag": f'W/"{etag(pool.modified)}"',
        "properties": properties | _status(pool),
    }


def _status(pool: PoolRecord) -> Json:
    run = pool.auto_scale_run
    errors = pool.resize_errors if pool.allocation_state is AllocationState.STEADY else ()
    return present(
        creationTime=time(pool.created),
        lastModified=time(pool.modified),
        provisioningState="Deleting" if pool.state is PoolState.DELETING else "Succeeded",
        provisioningStateTransitionTime=time(pool.state_time),
        allocationState=pool.allocation_state.capitalize(),
        allocationStateTransitionTime=time(pool.allocation_time),
        currentDedicatedNodes=pool.dedicated_nodes,
        currentLowPriorityNodes=pool.low_priority_nodes,
        resizeOperationStatus=present(**_targets(pool.spec), errors=[_error(each) for each in errors] or None),
        autoScaleRun=run
        and present(evaluationTime=time(run.time), results=run.results, error=run.error and _error(run.error)),
    )


def _error(failure: Failure) -> Json:
    details = [{"code": detail.name, "message": detail.value} for detail in failure.details]
    return {"code": failure.code, "message": failure.message, "details": details}


def _targets(scale: PoolSpec | _FixedScale) -> Json:
    return {
        "targetDedicatedNodes": scale.target_dedicated_nodes,
        "targetLowPriorityNodes": scale.target_low_priority_nodes,
        "resizeTimeout": scale.resize_timeout,
    }


def _flat_scale(fixed: _FixedScale, auto: _AutoScale | None) -> Json:
    if auto is None:
        return _targets(fixed)
    interval = auto.evaluation_interval
    return {"enableAutoScale": True, "autoScaleFormula": auto.formula, "autoScaleEvaluationInterval": interval}


def _nested_scale(spec: PoolSpec) -> Json:
    if not spec.enable_auto_scale:
        return {"fixedScale": _targets(spec)}
    interval = spec.auto_scale_evaluation_interval
    return {"autoScale": present(formula=spec.auto_scale_formula, evaluationInterval=interval)}


def _certificate_reference(certificate: _Certificate) -> Json:
    reference = encode(certificate)
    algorithm, _, thumbprint = reference.pop("id").rpartition("/")[2].partition("-")
    return reference | {"thumbprintAlgorithm": algorithm.lower(), "thumbprint": thumbprint}


def _as_sent(error: PropertyError) -> PropertyError:
    """A fault of the Batch API's form, at its place in the request."""
    top, *rest = error.path or ("",)
    places: dict[str | int, tuple[str, ...]] = {
        "id": ("name",),
        "applicationPackageReferences": ("properties", "applicationPackages"),
        "certificateReferences": ("properties", "certificates"),
        **{key: ("properties", "deploymentConfiguration", key) for key in _DEPLOYMENTS},
    }
    return PropertyError((*places.get(top, ("properties", top)), *rest), error.problem, error.value, error.code)


def _rename(document: Json, path: str, old: str, new: str) -> None:
    for owner in _objects(document, path.split(".")):
        if old in owner:
            owner[new] = owner.pop(old)


def _words(document: Json) -> Iterator[tuple[Json, str]]:
    for path in _CAPITALISED:
        *steps, key = path.split(".")
        yield from ((owner, key) for owner in _objects(document, steps) if isinstance(owner.get(key), str))


def _objects(value: Any, steps: list[str]) -> Iterator[Json]:
    """The objects at a path, through any lists on the way. What has another shape is left for the decoder to refuse."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield from _objects(item.get(steps[0]), steps[1:]) if steps else [item]
