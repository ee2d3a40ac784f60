"""Pools as nodes with their slots."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from starlette.responses import Response

from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners
from batchyard.api.render.status import Survey
from batchyard.core.explain import explain, holdings
from batchyard.core.state import State
from batchyard.model.errors import BatchError
from batchyard.model.records import AllocationState, NodeRecord, NodeState, PoolRecord, PoolState
from batchyard.model.replies.explanations import ReservationReport
from batchyard.model.replies.status import Tone
from batchyard.store.queries.slots import SlotHolder, holders
from batchyard.store.queries.view import View
from batchyard.web.views.values import number

_POOLS_AT_ONCE = 12


@dataclass
class _Room:
    """What only the scheduler knows of a pool."""

    reservation: ReservationReport | None = None
    taken_by_other_pools: dict[str, int] = field(default_factory=dict)


async def list_pools(request: ApiRequest) -> Response:
    skip = number(request, "skip")
    pools = await request.scan(lambda view: sorted(view.all_pools(), key=lambda pool: pool.spec.id.lower()))
    page = await _maps(request, pools[skip : skip + _POOLS_AT_ONCE])
    return json_reply({"total": len(pools), "size": _POOLS_AT_ONCE, "value": page})


async def get_pool(request: ApiRequest) -> Response:
    """The node that the query names also gets its tasks."""
    record = request.read(lambda view: view.pool(request.segment("pool")))
    (pool,) = await _maps(request, [record], request.options.get("node", ""))
    return json_reply(pool)


async def _maps(request: ApiRequest, pools: list[PoolRecord], chosen: str = "") -> list[Json]:
    survey, rooms = await asyncio.gather(Survey.of(request), _ask_for_rooms(request, pools))
    return await request.scan(
        lambda view: [
            _pool(request, view, survey, pool, rooms.get(pool.spec.id.lower(), _Room()), chosen) for pool in pools
        ]
    )


async def _ask_for_rooms(request: ApiRequest, pools: list[PoolRecord]) -> dict[str, _Room]:
    # The records can still be read while the scheduler takes no operations.
    with suppress(BatchError):
        return await request.apply(_rooms, [pool.spec.id.lower() for pool in pools])
    return {}


def _rooms(state: State, names: list[str]) -> dict[str, _Room]:
    return {
        name: _Room(explain.reservation(state, name), holdings.slots_taken_by_other_pools(state, name))
        for name in names
        if name in state.pools
    }


def _pool(request: ApiRequest, view: View, survey: Survey, pool: PoolRecord, room: _Room, chosen: str) -> Json:
    is_open, pool = request.caller.may(pool.owner), owners.visible_pool(request, pool)
    held: defaultdict[str, list[SlotHolder]] = defaultdict(list)
    for holder in holders(view, pool):
        held[holder.node_id].append(holder)
    records = sorted(view.all_nodes(pool), key=lambda node: node.id)
    nodes = [_node(survey, pool, node, held[node.id], room) for node in records]
    return {
        "id": pool.spec.id,
        "displayName": pool.spec.display_name,
        **owners.label(request, pool.owner),
        "change": _change(pool),
        "fill": pool.spec.task_scheduling_policy.node_fill_type,
        "errors": [error.message for error in pool.resize_errors],
        "startTaskFailure": _start_task_failure(records, chosen) if is_open else None,
        "slots": {name: sum(node[name] for node in nodes) for name in ("used", "free", "unavailable")},
        "nodes": nodes,
        "reservation": room.reservation,
        "chosen": chosen,
        "tasks": [{"jobId": it.job_id, "taskId": it.task_id, "slots": it.slots} for it in held[chosen]],
    }


def _change(pool: PoolRecord) -> Json | None:
    if pool.state is PoolState.ACTIVE and pool.allocation_state is AllocationState.STEADY:
        return None
    return {"words": pool.allocation_state if pool.state is PoolState.ACTIVE else pool.state, "tone": Tone.WARY}


def _node(survey: Survey, pool: PoolRecord, node: NodeRecord, held: list[SlotHolder], room: _Room) -> Json:
    jobs = Counter[str]()
    for holder in held:
        jobs[holder.job_id] += holder.slots
    status, size, used = survey.node(node), node.slots or pool.spec.task_slots_per_node, jobs.total()
    # A task that another has submitted may overdraw its node.
    vacant = max(size - used, 0)
    free = max(vacant - room.taken_by_other_pools.get(node.id, 0), 0) if status.takes_work else 0
    counts = {"slots": size, "used": used, "free": free, "unavailable": vacant - free}
    return {"id": node.id, "status": status, **counts, "jobs": list(jobs.items())}


def _start_task_failure(nodes: list[NodeRecord], chosen: str) -> Json | None:
    """That of the chosen node, or else of the first on which it failed."""
    failed = {node.id: node.start_task_info for node in nodes if node.state is NodeState.START_TASK_FAILED}
    node_id = chosen if chosen in failed else next(iter(failed), "")
    if (run := failed.get(node_id)) is None or run.failure is None:
        return None
    return {"nodes": len(failed), "nodeId": node_id, "message": run.failure.message, "stderrTail": run.stderr_tail}
