"""Turns the options for nodes, tasks, cores, memory and GPUs into each node's share."""

from typing import NamedTuple

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.parser import Given

MOST_NODES = 1024
# With --overcommit, the cores set no limit.
MOST_TASKS_PER_NODE = 1024

_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
# Machines of one model differ a little in the memory that they report.
_ALIKE = 0.9


class Share(NamedTuple):
    tasks: int
    cpus: int
    gpus: int
    # In MiB, and 0 if none is reserved.
    memory: int


class NodeSize(NamedTuple):
    cpus: int
    gpus: int
    # In MiB, and None if it is not known.
    memory: int | None
    # How many of the pool's nodes have this machine's GPUs and memory in common.
    sharers: int = 1

    def holds(self, share: Share) -> bool:
        has_memory = self.memory is None or share.memory <= self.memory
        return share.cpus <= self.cpus and share.gpus <= self.gpus and has_memory


def takes_whole(given: Given) -> bool:
    """Whether the job's size depends on that of the nodes."""
    return "exclusive" in given or _takes_all_memory(given)


def lay_out(given: Given, nodes: list[NodeSize]) -> list[Share]:
    """On the most nodes that --nodes allows, or else the fewest that hold the job. The largest share is first."""
    counts = _node_counts(given)
    possible = range(counts.start, min(counts.stop, len(nodes) + 1, MOST_NODES + 1))
    for count in reversed(possible) if "nodes" in given and "use-min-nodes" not in given else possible:
        shares = _shares(given, count)
        fitting = [node for node in nodes if node.holds(shares[0])]
        if len(fitting) >= count:
            check_tasks(shares[0].tasks)
            return _whole(given, shares, fitting) if takes_whole(given) else shares
    count = min(counts[-1], max(counts[0], len(nodes)))
    if count > min(len(nodes), MOST_NODES):
        problem = f"it needs {count} nodes, and the partition can give it {min(len(nodes), MOST_NODES)}"
    else:
        largest = max(nodes, key=lambda node: (node.cpus, node.gpus, node.memory or 0))
        need = _shares(given, count)[0]
        place = "one node" if count == 1 else f"each of {count} nodes"
        problem = f"it needs {_in_words(need)} on {place}, and the partition's largest has {_in_words(largest)}"
    raise SlurmError(f"Batch job submission failed: Requested node configuration is not available: {problem}")


def check_tasks(on_one_node: int) -> None:
    if on_one_node > MOST_TASKS_PER_NODE:
        raise SlurmError(f"a node may run {MOST_TASKS_PER_NODE:,} tasks, and this would give one {on_one_node:,}")


def _node_counts(given: Given) -> range:
    tasks, per_node = given.get("ntasks"), given.get("ntasks-per-node")
    if tasks is None and "gpus" in given and given.get("gpus-per-task"):
        tasks = _tasks(given, 1)
    least, most = given.get("nodes") or (1, tasks or given.get("gpus") or 1)
    if tasks:
        # A node without a task would be of no use.
        least, most = min(least, tasks), min(most, tasks)
    if tasks and per_node:
        least = max(least, -(-tasks // per_node))
        if least > most:
            raise SlurmError(f"{tasks} tasks do not fit on {most} nodes with --ntasks-per-node={per_node}")
    if given.get("gpus") and (each := given.get("gpus-per-node") or given.get("gres")):
        count, rest = divmod(given["gpus"], each)
        if rest or not least <= count <= most:
            raise SlurmError(f"--gpus={given['gpus']} does not agree with {each} GPUs on each of the job's nodes")
        least = most = count
    if 0 < given.get("gpus", 0) < (tasks or 0) * given.get("gpus-per-task", 0):
        raise SlurmError(f"--gpus={given['gpus']} is less than {given['gpus-per-task']} for each of {tasks} tasks")
    if 0 < given.get("gpus", 0) < least:
        raise SlurmError(f"--gpus={given['gpus']} is less than one for each of {least} nodes")
    return range(least, min(most, given.get("gpus") or most) + 1)


def _tasks(given: Given, nodes: int) -> int:
    if "ntasks" not in given and given.get("gpus-per-task") and given.get("gpus"):
        return max(int(given["gpus"] // given["gpus-per-task"]), 1)
    return int(given.get("ntasks") or nodes * given.get("ntasks-per-node", 1))


def _spread(total: int, count: int) -> list[int]:
    each, rest = divmod(total, count)
    return [each + (position < rest) for position in range(count)]


def _shares(given: Given, count: int) -> list[Share]:
    shares = []
    for tasks, of_all in zip(_spread(_tasks(given, count), count), _spread(given.get("gpus", 0), count), strict=True):
        gpus = max(of_all, given.get("gres", 0), given.get("gpus-per-node", 0), tasks * given.get("gpus-per-task", 0))
        cpus = (1 if "overcommit" in given else tasks) * given.get("cpus-per-task", 1)
        cpus = max(cpus, gpus * given.get("cpus-per-gpu", 0), given.get("mincpus", 0))
        shares.append(Share(tasks, cpus, gpus, _memory(given, cpus, gpus)))
    return shares


def _memory(given: Given, cpus: int, gpus: int) -> int:
    return int(given.get("mem") or cpus * given.get("mem-per-cpu", 0) or gpus * given.get("mem-per-gpu", 0))


def _takes_all_memory(given: Given) -> bool:
    return any(given.get(name) == 0 for name in _MEMORY_OPTIONS)


def _whole(given: Given, shares: list[Share], fitting: list[NodeSize]) -> list[Share]:
    """A request names amounts, not machines, so it is for the largest size of which there are enough nodes."""
    count = len(shares)
    parts = [_part(node, min(node.sharers, count)) for node in fitting]
    if "exclusive" in given:
        chosen = sorted(parts, key=lambda node: (node.cpus, node.gpus), reverse=True)[:count]
        cpus, gpus = chosen[-1].cpus, max(min(node.gpus for node in chosen), shares[0].gpus)
        shares = [Share(share.tasks, cpus, gpus, _memory(given, cpus, gpus)) for share in shares]
        parts = [node for node in parts if node.cpus >= cpus and node.gpus >= gpus] or parts
    if not _takes_all_memory(given):
        return shares
    sizes = sorted((node.memory or 0 for node in parts), reverse=True)
    memory = min(size for size in sizes if size >= sizes[:count][-1] * _ALIKE)
    return [share._replace(memory=memory) for share in shares]


def _part(node: NodeSize, among: int) -> NodeSize:
    return NodeSize(node.cpus, node.gpus // among, node.memory and node.memory // among)


def _in_words(amounts: Share | NodeSize) -> str:
    words = [f"{amounts.cpus} {'core' if amounts.cpus == 1 else 'cores'}"]
    if amounts.gpus:
        words.append(f"{amounts.gpus} {'GPU' if amounts.gpus == 1 else 'GPUs'}")
    if amounts.memory:
        words.append(f"{amounts.memory}M of memory")
    return " and ".join(words)
