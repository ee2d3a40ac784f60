"""Cancels, resizes, drains and deletes. Every id is checked before anything is changed."""

import shlex

from batchyard.cli.account import pools
from batchyard.cli.errors import CommandError
from batchyard.cli.output import executions
from batchyard.cli.output.display import Display, Json, counted
from batchyard.cli.status import lookup, owners, queries
from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route

_DRAIN_OPTIONS = {"finish": "taskcompletion", "requeue": "requeue", "cancel": "terminate"}


def cancel_job(client: Client, display: Display, job_id: str) -> None:
    job = lookup.job(client, job_id)
    name = job["id"]
    sentence, cancelled = f"Job {name} had ended already.", False
    with ignoring(*executions.JOB_HAS_ENDED):
        client.request("POST", route("jobs", name, "terminate"), body={"terminateReason": "Cancelled"})
        sentence, cancelled = f"Cancelled {owners.title(client, 'job', job)}.", True
    display.result(sentence, {"jobId": name, "cancelled": cancelled})


def cancel_tasks(client: Client, display: Display, job_id: str, task_ids: list[str]) -> None:
    name = lookup.job(client, job_id)["id"]
    chosen = list(dict.fromkeys(lookup.task(client, name, task_id)["id"] for task_id in task_ids))
    cancelled = []
    for task_id in chosen:
        with ignoring("TaskCompleted", "JobCompleted", "JobBeingTerminated"):
            client.request("POST", route("jobs", name, "tasks", task_id, "terminate"))
            cancelled.append(task_id)
    rest = f" {counted(len(chosen) - len(cancelled), 'task')} had ended already." * (cancelled != chosen)
    sentence = f"Cancelled {counted(len(cancelled), 'task')} of job {name}.{rest}"
    display.result(sentence, {"jobId": name, "cancelled": cancelled})


def resize(client: Client, display: Display, pool_id: str, nodes: int, running: str) -> None:
    pool = lookup.pool_to_change(client, pool_id)
    name, path = pool["id"], route("pools", pool["id"])
    if pool.get("enableAutoScale"):
        raise CommandError(f"pool {name} takes its size from an autoscale formula, so it cannot be resized by hand")
    if pool["allocationState"] == "resizing":
        # Batch refuses a resize while another is under way, which could be for as long as a task runs.
        client.request("POST", f"{path}/stopresize")
    body = {"targetDedicatedNodes": nodes, "nodeDeallocationOption": _DRAIN_OPTIONS[running]}
    client.request("POST", f"{path}/resize", body=body)
    pool = client.get(path)
    sentence = f"Pool {name} has {counted(pools.size(pool), 'node')}"
    if pools.size(pool) > pools.target(pool):
        sentence += f", and shrinks to {pools.target(pool)} as their tasks end"
    elif pools.size(pool) < pools.target(pool):
        sentence += f", and is growing to {pools.target(pool)}"
    if low := pool.get("targetLowPriorityNodes"):
        sentence += f" ({low} of low priority)"
    display.result(f"{sentence}.", pool)


def drain(client: Client, display: Display, pool_id: str, node_id: str, running: str) -> None:
    pool_id = lookup.pool(client, pool_id)["id"]
    node = _drain_node(client, pool_id, lookup.node(client, pool_id, node_id), running)
    display.result(_drained(f"Node {node['id']}", [node], f"{pool_id} {node['id']}"), node)


def undrain(client: Client, display: Display, pool_id: str, node_id: str) -> None:
    pool_id = lookup.pool(client, pool_id)["id"]
    node = _undrain_node(client, pool_id, lookup.node(client, pool_id, node_id))
    display.result(f"Node {node['id']} takes tasks.", node)


def drain_machine(client: Client, display: Display, host: str, running: str) -> None:
    nodes = [_drain_node(client, pool_id, node, running) for pool_id, node in _mark_machine(client, host, "PUT")]
    display.result(_drained(f"Machine {host}", nodes, shlex.quote(host)), {"nodes": nodes})


def undrain_machine(client: Client, display: Display, host: str) -> None:
    nodes = [_undrain_node(client, pool_id, node) for pool_id, node in _mark_machine(client, host, "DELETE")]
    display.result(f"Machine {host} takes tasks.", {"nodes": nodes})


def _mark_machine(client: Client, host: str, method: str) -> list[tuple[str, Json]]:
    """Set or lift its drain, and return its nodes. They are read afterwards, so that no new one is missed."""
    if (name := lookup.machine(client, host)["machine"]) is None:
        raise CommandError(f"no agent runs on {host}, so it takes no tasks now and cannot be drained")
    client.request(method, OWN_ROUTES + route("machines", name, "drain"))
    places = lookup.machine(client, host)["nodes"]
    return [(each["poolId"], lookup.node(client, each["poolId"], each["nodeId"])) for each in places]


def _drain_node(client: Client, pool_id: str, node: Json, running: str) -> Json:
    path = route("pools", pool_id, "nodes", node["id"])
    client.request("POST", f"{OWN_ROUTES}{path}/drain", body={"nodeDisableSchedulingOption": _DRAIN_OPTIONS[running]})
    return {**client.get(path), "poolId": pool_id}


def _undrain_node(client: Client, pool_id: str, node: Json) -> Json:
    path = route("pools", pool_id, "nodes", node["id"])
    with ignoring("NodeAlreadyInTargetSchedulingState"):
        client.request("POST", f"{path}/enablescheduling")
    return {**client.get(path), "poolId": pool_id}


def _drained(subject: str, nodes: list[Json], arguments: str) -> str:
    running = sum(node["runningTasksCount"] for node in nodes)
    left = f" It still runs {counted(running, 'task')}." * bool(running)
    return f"{subject} takes no new tasks.{left} To undo: batchyard drain {arguments} --undo"


def delete_jobs(client: Client, display: Display, job_ids: list[str], *, force: bool) -> None:
    jobs = {job["id"]: job for job in (lookup.job(client, job_id) for job_id in job_ids)}
    for name, job in jobs.items():
        if not force and (work := _unfinished_work(client, job)):
            raise CommandError(f"job {name} has {work}; cancel it first, or add --force")
    deleted = [name for name in jobs if _delete_job(client, name, force=force)]
    refused = [name for name in jobs if name not in deleted]
    if deleted:
        _report_deletion(display, "job", deleted)
    if refused:
        raise CommandError(
            f"the outputs of job{'s' * (len(refused) > 1)} {', '.join(refused)} were never fetched, and would be lost. "
            f"Fetch them with `batchyard outputs {refused[0]}`, or add --force"
        )


def _delete_job(client: Client, name: str, *, force: bool) -> bool:
    """False if the server keeps it for the sake of its outputs."""
    with ignoring("OutputsNotFetched"):
        with ignoring("JobBeingDeleted", "JobNotFound"):
            client.request("DELETE", route("jobs", name), query={"force": "true"} if force else None)
        return True
    return False


def delete_pools(client: Client, display: Display, pool_ids: list[str], *, force: bool) -> None:
    names = list(dict.fromkeys(lookup.pool_to_change(client, pool_id)["id"] for pool_id in pool_ids))
    for name in () if force else names:
        for job in client.items("/jobs", {"$filter": f"executionInfo/poolId eq '{name}' and state ne 'completed'"}):
            if work := _unfinished_work(client, job):
                raise CommandError(f"job {job['id']} has {work} on pool {name}; cancel it first, or add --force")
    for name in names:
        with ignoring("PoolBeingDeleted", "PoolNotFound"):
            client.request("DELETE", route("pools", name))
    _report_deletion(display, "pool", names)


def _unfinished_work(client: Client, job: Json) -> str | None:
    if job["state"] in executions.ENDED_JOB_STATES:
        return None
    counts = queries.task_counts(client, job["id"])
    return counted(left, "unfinished task") if (left := counts["active"] + counts["running"]) else None


def _report_deletion(display: Display, noun: str, names: list[str]) -> None:
    display.result(f"Deleted {noun}{'s' * (len(names) > 1)} {', '.join(names)}.", {"deleted": names})
