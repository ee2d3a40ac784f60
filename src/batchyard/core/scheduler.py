"""The core's one entrance.

An operation checks its request, changes records and marks what it touched as dirty. Reconciling a dirty subject takes
it a step further if it can, which may mark others. When none is left, the pools that are marked to fill get their
tasks. Timers only mark a subject too, so a restart needs no more than to reconcile everything.
"""

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from batchyard.core import agent_reports, elasticity
from batchyard.core.gangs import gang_lifecycle
from batchyard.core.jobs import job_lifecycle, schedules
from batchyard.core.orders import orders
from batchyard.core.placement import placer, turns
from batchyard.core.pools import autoscaling, machines, node_lifecycle, pool_operations
from batchyard.core.restore import restore
from batchyard.core.state import State, fair_share
from batchyard.core.state.compute import Machine, Node, Pool, Saves, Scaler
from batchyard.core.state.work import Gang, Job, JobNode, Schedule
from batchyard.core.tasks import directories, preparation, retention
from batchyard.model.protocol.fleet import Fleet
from batchyard.model.protocol.messages import Command
from batchyard.model.settings import Settings
from batchyard.model.store import Store
from batchyard.model.times import UNLIMITED, Instant

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_RECONCILERS: dict[type, Callable[[State, Any], None]] = {
    Machine: agent_reports.reconcile,
    Pool: pool_operations.reconcile,
    Node: node_lifecycle.reconcile,
    Job: job_lifecycle.reconcile,
    JobNode: preparation.reconcile,
    Gang: gang_lifecycle.reconcile,
    Schedule: schedules.reconcile,
    Scaler: autoscaling.reconcile,
    Saves: directories.reconcile,
    int: orders.reconcile,
}


class Core:
    def __init__(self, store: Store, environment: dict[str, str], settings: Settings | None = None) -> None:
        self.state = restore(store, environment, settings or Settings())

    def apply(
        self,
        now: Instant,
        operation: Callable[Concatenate[State, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Run an operation and all that follows from it. One that raises BatchError has changed nothing."""
        state = self.state
        # Each operation gets a time of its own, so no two changes to a resource share an ETag.
        state.now = state.unit_of_work.counters.clock = max(now, state.now + 1)
        result = operation(state, *args, **kwargs)
        _reconcile_all(state)
        if state.settings.is_elastic:
            elasticity.review(state)
            _reconcile_all(state)
        return result

    def flush(self) -> dict[str, list[Command]]:
        """Write the changes to the store, and return the commands to send once it has committed them."""
        self.state.unit_of_work.flush()
        job_lifecycle.evict_settled(self.state)
        return self.state.unit_of_work.take_commands()

    def take_fleet(self) -> Fleet | None:
        """The machines that are kept and wanted, if that has changed since the last call. For use after the commit."""
        if not self.state.fleet_changed:
            return None
        self.state.fleet_changed = False
        return machines.fleet(self.state)

    @property
    def next_wake(self) -> Instant | None:
        state = self.state
        wake = 0 if state.has_dirty else min(state.timers.earliest, state.next_expiry, state.next_review)
        return wake if wake < UNLIMITED else None


def tick(state: State) -> None:
    """The operation in which only time passes."""


def _reconcile_all(state: State) -> None:
    for subject in state.timers.take_due(state.now):
        state.mark_dirty(subject)
    if state.next_expiry <= state.now:
        retention.expire(state)
    while True:
        for subject in state.take_dirty():
            _RECONCILERS[type(subject)](state, subject)
        fair_share.refresh(state)
        if (pool_name := turns.take_next_pool(state)) is None:
            return
        placer.fill(state, pool_name)
