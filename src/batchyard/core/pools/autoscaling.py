"""Samples a pool's metrics, and sets its size by its formula."""

from collections import deque

from msgspec.structs import replace

from batchyard.autoscale import formulas
from batchyard.core.account import quotas
from batchyard.core.pools import metrics, pool_operations
from batchyard.core.state import State
from batchyard.core.state.compute import Pool, Scaler
from batchyard.model.conditions import UNCONDITIONAL, Conditions
from batchyard.model.errors import BatchError, PropertyError
from batchyard.model.protocol.messages import Measure
from batchyard.model.records import AllocationState, AutoScaleRun, Failure, PoolState
from batchyard.model.scaling import Evaluation, Inputs
from batchyard.model.specs.pools import AutoScaleChange
from batchyard.model.times import SECOND, Instant, Ticks, parse_duration

_LONGEST_PERIOD = 30 * SECOND
# A day's worth, at the longest period.
_SAMPLES_KEPT = 2880


def enable(state: State, pool_id: str, change: AutoScaleChange, when: Conditions) -> Instant:
    pool = pool_operations.active_pool(state, pool_id, when)
    # With a short interval an autoscaling pool is often resizing, and its formula must still be mendable.
    if not pool.spec.enable_auto_scale:
        pool_operations.steady_pool(state, pool_id, when)
    formula = change.auto_scale_formula or pool.spec.auto_scale_formula
    if not formula or not (change.auto_scale_formula or change.auto_scale_evaluation_interval):
        raise PropertyError("autoScaleFormula", "this property is required", code="MissingRequiredProperty")
    formulas.check(formula)
    period = _period(pool)
    interval = (
        change.auto_scale_evaluation_interval
        or pool.spec.auto_scale_evaluation_interval
        or pool_operations.USUAL_INTERVAL
    )
    pool.record.spec = replace(
        pool.spec, enable_auto_scale=True, auto_scale_formula=formula, auto_scale_evaluation_interval=interval
    )
    # Coverage is counted in periods, so samples of another period would distort it.
    if _period(pool) != period:
        _forget_history(pool.scaler)
    pool.record.auto_scale_run = None
    state.mark_dirty(pool.scaler)
    return pool_operations.touch(state, pool)


def disable(state: State, pool_id: str) -> Instant:
    pool = pool_operations.active_pool(state, pool_id, UNCONDITIONAL)
    pool.record.spec = replace(
        pool.spec, enable_auto_scale=False, auto_scale_formula=None, auto_scale_evaluation_interval=None
    )
    pool.record.auto_scale_run = None
    _forget_history(pool.scaler)
    state.forget(pool.scaler)
    return pool_operations.touch(state, pool)


def evaluate(state: State, pool_id: str, formula: str) -> AutoScaleRun:
    pool = pool_operations.active_pool(state, pool_id, UNCONDITIONAL)
    if not pool.spec.enable_auto_scale:
        raise BatchError("OperationInvalidForCurrentState", "The pool has no samples, as it does not autoscale.")
    evaluation = _evaluate(state, pool, formula)
    return AutoScaleRun(time=state.now, results=evaluation.results, error=evaluation.error)


def reconcile(state: State, scaler: Scaler) -> None:
    pool, formula = scaler.pool, scaler.pool.spec.auto_scale_formula
    if not formula or pool.record.state is PoolState.DELETING:
        return
    last, interval, period = pool.record.auto_scale_run, _interval(pool), _period(pool)
    if state.now >= scaler.next_sample:
        _sample(state, scaler)
        # Kept to a grid, so that late timers do not thin the samples out.
        is_on_time = state.now < scaler.next_sample + period
        scaler.next_sample = (scaler.next_sample if is_on_time else state.now) + period
    if last is None or state.now >= last.time + interval:
        last = _apply(state, pool, formula)
    state.timers.set(scaler, min(scaler.next_sample, last.time + interval))


def _apply(state: State, pool: Pool, formula: str) -> AutoScaleRun:
    evaluation, record = _evaluate(state, pool, formula), pool.record
    targets = evaluation.target_dedicated, evaluation.target_low_priority
    error = evaluation.error or _over_quota(state, pool, sum(targets))
    record.auto_scale_run = AutoScaleRun(time=state.now, results=evaluation.results, error=error)
    state.save_and_mark(pool)
    is_new = targets != (pool.spec.target_dedicated_nodes, pool.spec.target_low_priority_nodes)
    fell_short = record.allocation_state is AllocationState.STEADY and bool(record.resize_errors)
    if error is None and (is_new or fell_short):
        pool_operations.aim(state, pool, *targets, evaluation.deallocation)
    return record.auto_scale_run


def _over_quota(state: State, pool: Pool, target: int) -> Failure | None:
    try:
        quotas.require_nodes(state, pool.record.owner, target, pool)
    except BatchError as refusal:
        return Failure(code=refusal.code, message=refusal.message)
    return None


def _evaluate(state: State, pool: Pool, formula: str) -> Evaluation:
    history = pool.scaler.history
    inputs = Inputs(
        now=state.now,
        target_dedicated=pool.spec.target_dedicated_nodes,
        target_low_priority=pool.spec.target_low_priority_nodes,
        sample_period=_period(pool),
        history=history,
        latest={metric: samples[-1][1] for metric, samples in history.items()} | metrics.of_work(state, pool),
    )
    return formulas.evaluate(formula, inputs)


def _sample(state: State, scaler: Scaler) -> None:
    """The machines answer after this step, so their figures lag by one period."""
    machines = {node.machine.record.name: node.machine for node in scaler.pool.nodes.values() if node.machine.connected}
    readings = {name: machine.host_metrics for name, machine in machines.items() if machine.host_metrics is not None}
    values = metrics.of_work(state, scaler.pool) | metrics.of_machines(scaler.readings, readings)
    scaler.readings = readings
    for metric, value in values.items():
        scaler.history.setdefault(metric, deque(maxlen=_SAMPLES_KEPT)).append((state.now, value))
    for name in machines:
        state.unit_of_work.send(name, Measure())


def _forget_history(scaler: Scaler) -> None:
    scaler.history, scaler.readings, scaler.next_sample = {}, {}, 0


def _interval(pool: Pool) -> Ticks:
    return parse_duration(pool.spec.auto_scale_evaluation_interval or pool_operations.USUAL_INTERVAL)


def _period(pool: Pool) -> Ticks:
    return min(_interval(pool), _LONGEST_PERIOD)
