"""Creating a pool or making it match a description, as the management plane's PUT does."""

from msgspec.structs import replace

from batchyard.autoscale import formulas
from batchyard.core.account import applications, certificates, quotas
from batchyard.core.pools import autoscaling, pool_operations
from batchyard.core.state import State
from batchyard.model.conditions import UNCONDITIONAL, Conditions
from batchyard.model.errors import BatchError
from batchyard.model.records import ADMIN
from batchyard.model.specs.pools import AutoScaleChange, DrainOption, PoolSpec, Resize

_FORMULA = ("enable_auto_scale", "auto_scale_formula", "auto_scale_evaluation_interval")
_TARGETS = ("target_dedicated_nodes", "target_low_priority_nodes", "resize_timeout")


def put_pool(state: State, spec: PoolSpec, option: DrainOption, when: Conditions, owner: int = ADMIN) -> None:
    if spec.id.lower() not in state.pools:
        if when.if_match is not None:
            raise BatchError("ConditionNotMet", "The pool does not exist.")
        pool_operations.add_pool(state, spec, owner)
        return
    pool = pool_operations.active_pool(state, spec.id, when)
    old = pool.spec
    if spec.auto_scale_formula:
        formulas.check(spec.auto_scale_formula)
        interval = spec.auto_scale_evaluation_interval or pool_operations.USUAL_INTERVAL
        spec = replace(spec, auto_scale_evaluation_interval=interval)
    scaling = _FORMULA if spec.enable_auto_scale else _FORMULA + _TARGETS
    rescales = any(getattr(spec, name) != getattr(old, name) for name in scaling)
    # All that can refuse the rescaling is asked first, so that a refusal changes nothing.
    if rescales and not (spec.enable_auto_scale and old.enable_auto_scale):
        pool_operations.steady_pool(state, spec.id, when)
    quotas.require_nodes(state, pool.record.owner, spec.target_dedicated_nodes + spec.target_low_priority_nodes, pool)
    applications.require(state, spec.application_package_references, pool.record.owner)
    certificates.require(state, spec.certificate_references, pool.record.owner)
    kept = {name: getattr(old, name) for name in ("id", "intercepted", *_FORMULA, *_TARGETS)}
    pool_operations.change_spec(state, pool, replace(spec, **kept))
    if rescales:
        _rescale(state, spec, option)


def _rescale(state: State, spec: PoolSpec, option: DrainOption) -> None:
    if spec.enable_auto_scale:
        formula, interval = spec.auto_scale_formula, spec.auto_scale_evaluation_interval
        change = AutoScaleChange(auto_scale_formula=formula, auto_scale_evaluation_interval=interval)
        autoscaling.enable(state, spec.id, change, UNCONDITIONAL)
        return
    autoscaling.disable(state, spec.id)
    resize = Resize(
        target_dedicated_nodes=spec.target_dedicated_nodes,
        target_low_priority_nodes=spec.target_low_priority_nodes,
        resize_timeout=spec.resize_timeout,
        node_deallocation_option=option,
    )
    pool_operations.resize_pool(state, spec.id, resize, UNCONDITIONAL)
