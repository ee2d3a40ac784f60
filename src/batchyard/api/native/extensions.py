"""Batchyard's own operations, which Batch does not have."""

import msgspec
from msgspec.structs import replace
from starlette.responses import Response

from batchyard import __version__
from batchyard.api.http.replies import json_reply
from batchyard.api.http.request import Call
from batchyard.api.render import tasks as render
from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, job_retry
from batchyard.model.specs.jobs import JobRetry
from batchyard.model.specs.wire import Spec
from batchyard.service.janitor import sweep_packages
from batchyard.store.queries import tries
from batchyard.store.queries.view import View

# The latest, of a task that is retried without end.
_MOST_TRIES_LISTED = 1000


class _Fetched(Spec, frozen=True, kw_only=True):
    version: int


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
    job_id, retry = call.segment("job"), await call.body(JobRetry)
    if retry.task_ids is not None:
        distinct = tuple({task_id.lower(): task_id for task_id in retry.task_ids}.values())
        retried = await call.service.apply(job_retry.retry_tasks, job_id, replace(retry, task_ids=distinct))
    else:
        retried, step = 0, job_retry.Step(0, resume="")
        while step.resume is not None:
            step = await call.service.apply(job_retry.retry_all, job_id, retry, step.resume)
            retried += step.retried
    if retry.working_files is not None:
        await sweep_packages(call.service, call.storage)
    return json_reply({"retried": retried})


async def kill_job(call: Call) -> Response:
    await call.service.apply(job_operations.cut_grace_short, call.segment("job"))
    return Response(status_code=204)


async def note_fetched(call: Call) -> Response:
    await call.service.apply(job_operations.note_fetched, call.segment("job"), (await call.body(_Fetched)).version)
    return Response(status_code=204)


async def list_tries(call: Call) -> Response:
    def reply(view: View) -> Response:
        task, _ = view.task(view.job(call.segment("job")), call.segment("task"))
        shown = tries.of_task(view, task, after=task.tries - _MOST_TRIES_LISTED)
        return json_reply({"value": render.tries(task, shown)})

    return await call.scan(reply)
