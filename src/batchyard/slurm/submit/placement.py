"""Chooses a job's pool and its share of each node, and checks that the nodes see its folder."""

from pathlib import Path
from typing import Any, NamedTuple

from batchyard.client import submitter
from batchyard.client.errors import ignoring
from batchyard.client.http import OWN_ROUTES, Client, route
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.layout import MOST_NODES, NodeSize, Share, lay_out, takes_whole
from batchyard.slurm.options.parser import Given

_DEFAULT = "default"
_ANY = NodeSize(2**31 - 1, 1024, None)


class Placement(NamedTuple):
    pool: str
    shares: list[Share]
    # As the server has checked it.
    submitter: dict[str, Any]


def place(client: Client, given: Given, folder: str) -> Placement:
    """In the first of the named partitions that can take the job."""
    refusals = []
    for pool in (given.get("partition") or _DEFAULT).split(","):
        try:
            shares = _shares(client, given, pool)
            return Placement(pool, shares, _checked(client, folder, pool, shares))
        except SlurmError as error:
            refusals.append(error)
    raise refusals[0]


def size_of(share: Share) -> dict[str, object]:
    return {"requiredSlots": share.cpus, "gpus": share.gpus} | ({"memory": f"{share.memory}M"} if share.memory else {})


def _shares(client: Client, given: Given, name: str) -> list[Share]:
    pool = None if name == _DEFAULT else _pool(client, name)
    if not takes_whole(given):
        shares = lay_out(given, [_ANY] * MOST_NODES)
        # Most jobs cannot be laid out in another way, and the server refuses one that never fits.
        if len(shares) == 1 and shares[0].cpus == 1 and shares[0].gpus <= 1:
            return shares
    nodes, may_grow = _nodes(client, pool)
    try:
        return lay_out(given, nodes)
    except SlurmError:
        if not may_grow:
            raise
    if takes_whole(given) and not nodes:
        raise SlurmError(f"the partition {name} has no node yet by which to size --exclusive or --mem=0. Give amounts")
    # Machines of any size may come, but a job that takes whole ones has to name their size.
    coming = max(nodes, key=lambda node: node.cpus) if takes_whole(given) else _ANY
    return lay_out(given, [coming._replace(cpus=pool["taskSlotsPerNode"]) if pool else coming] * MOST_NODES)


def _pool(client: Client, name: str) -> dict[str, Any]:
    if name.isascii() and name.replace("-", "").replace("_", "").isalnum():
        with ignoring("PoolNotFound"):
            found: dict[str, Any] = client.get(route("pools", name))
            return found
    pools = sorted({_DEFAULT, *(pool["id"] for pool in client.items("/pools", {"$select": "id"}))})
    raise SlurmError(
        f"Batch job submission failed: Invalid partition name specified: there is no pool '{name}'. "
        f"The pools are {', '.join(pools)}. To override a script's choice, give --partition or set SBATCH_PARTITION"
    )


def _nodes(client: Client, pool: dict[str, Any] | None) -> tuple[list[NodeSize], bool]:
    """Also returns whether more may come."""
    machines = [each for each in client.items(f"{OWN_ROUTES}/machines") if each["machine"]]
    if pool is None:
        default = client.get(f"{OWN_ROUTES}/default-pool")
        nodes = [_size(each, each["cores"] if default["isCluster"] else default["slots"]) for each in machines]
        return nodes, default["isElastic"] or not nodes
    nodes = []
    for machine in machines:
        count = sum(node["poolId"].lower() == pool["id"].lower() for node in machine.get("nodes", ()))
        nodes += [_size(machine, pool["taskSlotsPerNode"])._replace(sharers=count)] * count
    target = pool.get("targetDedicatedNodes", 0) + pool.get("targetLowPriorityNodes", 0)
    return nodes, pool.get("enableAutoScale") or len(nodes) < max(target, 1)


def _size(machine: dict[str, Any], slots: int) -> NodeSize:
    return NodeSize(slots, machine["gpus"], machine["memory"] >> 20 if machine.get("memory") else None)


def _checked(client: Client, folder: str, pool: str, shares: list[Share]) -> dict[str, Any]:
    check = submitter.check_plainly(client, Path(folder), pool, [size_of(shares[-1])])
    if check.submitter is None:
        raise SlurmError(f"the job cannot run in {folder}: {check.reason}")
    if check.reason and check.passed + check.unchecked < len(shares):
        raise SlurmError(
            f"the job cannot run in {folder}: {check.reason}. A job needs machines that share its folder and run it "
            "as you. Submit from a shared folder, or ship a copy with `batchyard run --files .`"
        )
    return check.submitter
