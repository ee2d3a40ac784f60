"""Batchyard's own operations, which Batch does not have."""

import msgspec
from starlette.responses import Response

from batchyard import __version__
from batchyard.api.call import Call
from batchyard.api.replies import json_reply
from batchyard.core import explain, retries
from batchyard.model.fields import Id
from batchyard.model.wire import Spec
from batchyard.store.view import View


class _Retry(Spec, frozen=True, kw_only=True):
    # None for all that failed.
    task_ids: tuple[Id, ...] | None = None


async def get_account(call: Call) -> Response:
    return json_reply({"account": call.account, "version": __version__})


async def list_machines(call: Call) -> Response:
    """`poolId` and `nodeId` are null unless the machine is exactly one node."""
    hosts = await call.service.hosts()
    nodes = call.read(_nodes_by_machine)
    value = []
    for host in hosts:
        held = nodes.get(host.machine or "", [])
        pool_id, node_id = held[0] if len(held) == 1 else (None, None)
        value.append(msgspec.to_builtins(host) | {"poolId": pool_id, "nodeId": node_id})
    return json_reply({"value": value})


def _nodes_by_machine(view: View) -> dict[str, list[tuple[str, str]]]:
    nodes: dict[str, list[tuple[str, str]]] = {}
    for pool in list(view.all_pools()):
        for node in view.all_nodes(pool):
            nodes.setdefault(node.machine, []).append((pool.spec.id, node.id))
    return nodes


async def explain_job(call: Call) -> Response:
    return json_reply(await call.service.apply(explain.explain_job, call.segment("job")))


async def explain_task(call: Call) -> Response:
    return json_reply(await call.service.apply(explain.explain_task, call.segment("job"), call.segment("task")))


async def get_reservation(call: Call) -> Response:
    """The value is null if the pool keeps no room for a gang."""
    return json_reply({"reservation": await call.service.apply(explain.reservation, call.segment("pool"))})


async def retry_job(call: Call) -> Response:
    job_id, task_ids = call.segment("job"), (await call.body(_Retry)).task_ids
    if task_ids is not None:
        distinct = tuple({task_id.lower(): task_id for task_id in task_ids}.values())
        return json_reply({"retried": await call.service.apply(retries.retry_tasks, job_id, distinct)})
    retried, step = 0, retries.Step(0, resume="")
    while step.resume is not None:
        step = await call.service.apply(retries.retry_failed, job_id, step.resume)
        retried += step.retried
    return json_reply({"retried": retried})
