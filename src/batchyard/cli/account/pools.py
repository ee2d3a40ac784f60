"""Lists and shows pools and their nodes."""

from collections.abc import Iterable, Iterator

from batchyard.cli.output import executions
from batchyard.cli.output.display import Cell, Display, Json, Value, moment, state
from batchyard.cli.status import lookup, owners
from batchyard.cli.status.queries import WITH_STATUS
from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route

_POOL_TITLES = ("POOL", "STATE", "NODES", "TARGET", "SLOTS/NODE", "CREATED")
_NODE_TITLES = ("POOL", "NODE", "STATE", "TASKS", "USED", "SLOTS", "TROUBLE")
_NO_POOLS = "There are no pools. `batchyard run` makes one for its job."


def list_pools(client: Client, display: Display) -> None:
    pools = list(client.items("/pools"))
    titles = owners.with_column(display, _POOL_TITLES, "OWNER" if pools and "owner" in pools[0] else None)
    rows = ((pool, owners.with_column(display, _pool_cells(pool), pool.get("owner"))) for pool in pools)
    display.listing(titles, rows, _NO_POOLS)


def show_pool(client: Client, display: Display, pool_id: str) -> None:
    pool = lookup.pool(client, pool_id)
    scaling = pool.get("autoScaleRun", {})
    errors = [*pool.get("resizeErrors", ()), *filter(None, [scaling.get("error")])]
    fields: dict[str, Value] = {
        "Pool": pool["id"],
        "Name": pool.get("displayName"),
        "Owner": pool.get("owner"),
        "State": _pool_state(pool),
        "Nodes": size(pool),
        "Target": target(pool),
        "Low priority": pool["currentLowPriorityNodes"] or None,
        "Slots per node": pool["taskSlotsPerNode"],
        "Placement": pool.get("taskSchedulingPolicy", {}).get("nodeFillType"),
        "Autoscale": pool.get("autoScaleFormula") if pool.get("enableAutoScale") else None,
        "Start task": pool.get("startTask", {}).get("commandLine"),
        "Created": moment(pool["creationTime"]),
        "Trouble": " ".join(error["message"] for error in errors),
    }
    display.details(pool, fields)
    display.appendix(_NODE_TITLES[1:], (cells[1:] for _, cells in _node_rows(client, [pool])))


def list_nodes(client: Client, display: Display, pool_id: str | None) -> None:
    pools = client.items("/pools") if pool_id is None else [lookup.pool(client, pool_id)]
    titles: tuple[str, ...] = _NODE_TITLES
    rows = _node_rows(client, pools)
    # A program finds the hosts in `machines --json`, and its columns keep their numbers.
    if display.is_for_people and (hosts := _hosts(client)):
        titles = *titles[:2], "HOST", *titles[2:]
        rows = ((node, (*cells[:2], hosts.get((node["poolId"], node["id"])), *cells[2:])) for node, cells in rows)
    display.listing(titles, rows, "There are no nodes.")


def show_node(client: Client, display: Display, pool_id: str, node_id: str) -> None:
    pool = lookup.pool(client, pool_id)
    node = lookup.node(client, pool["id"], node_id)
    start = node.get("startTaskInfo")
    fields: dict[str, Value] = {
        "Node": node["id"],
        "Pool": pool["id"],
        "State": _node_state(node),
        "Host": _hosts(client).get((pool["id"], node["id"])),
        "Address": node.get("ipAddress"),
        "Priority": None if node["isDedicated"] else "low",
        "Slots": _slots(pool, node),
        "Slots used": node["runningTaskSlotsCount"],
        "Tasks run": node["totalTasksRun"],
        "Tasks succeeded": node["totalTasksSucceeded"],
        "Start task": executions.outcome(start) if start else None,
        "Booted": moment(node.get("lastBootTime")),
        "Trouble": _trouble(node),
    }
    display.details(node | {"poolId": pool["id"]}, fields)
    recent = (
        (task["jobId"], task["taskId"], executions.outcome(task["executionInfo"]))
        for task in node.get("recentTasks", ())
    )
    display.appendix(("JOB", "RECENT TASK", "STATE"), recent)


def size(pool: Json) -> int:
    return int(pool["currentDedicatedNodes"] + pool["currentLowPriorityNodes"])


def target(pool: Json) -> int:
    return int(pool.get("targetDedicatedNodes", 0) + pool.get("targetLowPriorityNodes", 0))


def _pool_state(pool: Json) -> Cell:
    word = pool["allocationState"] if pool["state"] == "active" else pool["state"]
    return state({"words": word, "tone": "good" if word == "steady" else "wary"})


def _pool_cells(pool: Json) -> tuple[Value, ...]:
    sizes = size(pool), target(pool), pool["taskSlotsPerNode"]
    return pool["id"], _pool_state(pool), *sizes, moment(pool["creationTime"])


def _node_rows(client: Client, pools: Iterable[Json]) -> Iterator[tuple[Json, tuple[Value, ...]]]:
    for pool in pools:
        with ignoring("PoolNotFound"):  # It was deleted after it was listed.
            for node in client.items(route("pools", pool["id"], "nodes"), WITH_STATUS):
                load = node["runningTasksCount"], node["runningTaskSlotsCount"], _slots(pool, node)
                cells = pool["id"], node["id"], _node_state(node), *load, _trouble(node)
                yield node | {"poolId": pool["id"]}, cells


def _hosts(client: Client) -> dict[tuple[str, str], str]:
    """Each node's host name, by its pool and id. With one machine there is nothing to tell."""
    machines = list(client.items(f"{OWN_ROUTES}/machines"))
    if len(machines) < 2:
        return {}
    return {(node["poolId"], node["nodeId"]): each["hostname"] for each in machines for node in each["nodes"]}


def _slots(pool: Json, node: Json) -> int:
    return int(node.get("taskSlots") or pool["taskSlotsPerNode"])


def _node_state(node: Json) -> Cell:
    """A program gets Batch's state, unless Batch has none for it."""
    is_own = node["status"]["result"] in ("draining", "drained", "unreachable")
    return state(node["status"], None if is_own else node["state"])


def _trouble(node: Json) -> str:
    start = executions.cause(node.get("startTaskInfo", {}))
    troubles = [error["message"] for error in node.get("errors", ())]
    return "; ".join([f"start task: {start}", *troubles] if start else troubles)
