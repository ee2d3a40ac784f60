"""`sinfo`: the pools, and the states of their machines."""

import time
from collections.abc import Callable
from typing import NamedTuple

from batchyard.client.light import connect
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.query import columns
from batchyard.slurm.query.arguments import CLUSTERS, VERBOSE, Arguments, Option, refused
from batchyard.slurm.query.columns import Field, Layout
from batchyard.slurm.query.nodes import SHORT_STATES, Node, Partition, partitions
from batchyard.slurm.query.selection import read_hosts
from batchyard.slurm.wrapper import CLUSTER, hostlist

OPTIONS = (
    Option("p", "partition=POOLS", "Only these pools.", "SINFO_PARTITION"),
    Option("n", "nodes=HOSTS", "Only these machines."),
    Option("t", "states=STATES", "Only machines in these states."),
    Option("d", "dead", "Only machines that do not answer."),
    Option("r", "responding", "Only machines that answer."),
    Option("N", "Node", "Give each machine of each pool its own row."),
    Option("s", "summarize", "Count each pool's machines as allocated, idle, other and total."),
    Option("R", "list-reasons", "Say why machines take no work."),
    Option("l", "long", "Show more columns."),
    Option("e", "exact", "Put only machines of the same size in one row."),
    Option("o", "format=FORMAT", "The columns by letter, as in '%P %c %G'.", "SINFO_FORMAT"),
    Option("O", "Format=FIELDS", "The columns by name, as in NodeHost,Gres:12."),
    Option("S", "sort=LETTERS", "The order, as in P,-c.", "SINFO_SORT"),
    Option("h", "noheader", "Leave out the header."),
    Option("a", "all", "Accepted. No pool is hidden."),
    Option("", "local", "Accepted."),
    CLUSTERS,
    VERBOSE,
    refused("i", "iterate=SECONDS", "Use `watch sinfo`, or `batchyard top`."),
    refused("T", "reservation", "`batchyard why JOB` tells of room that is reserved."),
    refused("", "json", "Use --format, or `batchyard machines --json`."),
    refused("", "yaml", "Use --format, or `batchyard machines --json`."),
)

_BUSY = ("allocated", "mixed", "draining")
_ALIASES = {"drain": {"draining", "drained"}, "alloc": {"allocated", "mixed"}, "allocated": {"allocated", "mixed"}}


class Row(NamedTuple):
    partition: Partition
    nodes: list[Node]


def _shared(read: Callable[[Node], object], absent: str = "n/a") -> Callable[[Row], object]:
    return lambda row: read(row.nodes[0]) if row.nodes else absent


def _size(letter: str, name: str, title: str, read: Callable[[Node], int]) -> Field:
    def least(row: Row) -> int:
        return min(map(read, row.nodes), default=0)

    return Field(letter, name, title, lambda row: f"{least(row)}{'+' * (len(set(map(read, row.nodes))) > 1)}", least)


def _node_counts(row: Row) -> str:
    busy = sum(node.state in _BUSY for node in row.nodes)
    idle = sum(node.state == "idle" for node in row.nodes)
    return f"{busy}/{idle}/{len(row.nodes) - busy - idle}/{len(row.nodes)}"


def _cpu_counts(row: Row) -> str:
    used, total = sum(node.used_cpus for node in row.nodes), sum(node.cpus for node in row.nodes)
    idle = sum(node.cpus - node.used_cpus for node in row.nodes if node.state in ("idle", "mixed"))
    return f"{used}/{idle}/{total - used - idle}/{total}"


# Machines that differ in one of these are not put in one row, if it is shown.
_TRAITS = (
    Field("t", "StateCompact", "STATE", _shared(lambda node: SHORT_STATES[node.state] + "*" * (node.state == "down"))),
    Field("T", "StateLong", "STATE", _shared(lambda node: node.state + "*" * (node.state == "down"))),
    Field("E", "Reason", "REASON", _shared(lambda node: node.reason, "none")),
    Field("n", "NodeHost", "HOSTNAMES", _shared(lambda node: node.name, "")),
    Field("o", "NodeAddr", "NODE_ADDR", _shared(lambda node: node.address, "")),
    Field("G", "Gres", "GRES", _shared(lambda node: node.gres, "(null)")),
    Field("", "GresUsed", "GRES_USED", _shared(lambda node: f"gpu:{node.used_gpus:g}", "(null)")),
    Field("", "AllocMem", "ALLOCMEM", _shared(lambda node: node.used_memory, "0")),
    Field("P", "Partition", "PARTITION", lambda row: row.partition.name + "*" * row.partition.is_default),
    Field("R", "PartitionName", "PARTITION", lambda row: row.partition.name),
    Field("a", "Available", "AVAIL", lambda row: "up" if row.partition.is_up else "down"),
)
_SIZES = (
    _size("c", "CPUs", "CPUS", lambda node: node.cpus),
    _size("m", "Memory", "MEMORY", lambda node: node.memory),
)
FIELDS = (
    *_TRAITS,
    *_SIZES,
    Field("N", "NodeList", "NODELIST", lambda row: hostlist.compress([node.name for node in row.nodes])),
    Field("D", "Nodes", "NODES", lambda row: len(row.nodes)),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", _node_counts),
    Field("A", "NodeAI", "NODES(A/I)", lambda row: _node_counts(row).rsplit("/", 2)[0]),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", _cpu_counts),
    Field("l", "Time", "TIMELIMIT", lambda row: "infinite"),
    Field("L", "DefaultTime", "DEFAULTTIME", lambda row: "n/a"),
    Field("s", "Size", "JOB_SIZE", lambda row: "1-infinite"),
    Field("f", "Features", "AVAIL_FEATURES", lambda row: "(null)"),
    Field("b", "Features_act", "ACTIVE_FEATURES", lambda row: "(null)"),
    Field("e", "FreeMem", "FREE_MEM", lambda row: "N/A"),
    Field("O", "CPUsLoad", "CPU_LOAD", lambda row: "N/A"),
    Field("r", "Root", "ROOT", lambda row: "no"),
    Field("h", "OverSubscribe", "OVERSUBSCRIBE", lambda row: "NO"),
    Field("g", "Groups", "GROUPS", lambda row: "all"),
    Field("z", "SocketCoreThread", "S:C:T", _shared(lambda node: f"1:{node.cpus}:1")),
    Field("d", "Disk", "TMP_DISK", lambda row: 0),
    Field("w", "Weight", "WEIGHT", lambda row: 1),
    Field("u", "User", "USER", lambda row: "Unknown"),
    Field("H", "TimeStamp", "TIMESTAMP", lambda row: "Unknown"),
    Field("V", "Cluster", "CLUSTER", lambda row: CLUSTER),
)


def main(arguments: list[str]) -> int:
    given = Arguments("sinfo [OPTIONS]", OPTIONS, arguments)
    given.refuse_words()
    with connect() as client:
        chosen = _chosen(given, partitions(client))
    is_preset = any(name in given for name in ("Node", "summarize", "list-reasons", "long"))
    layout = columns.chosen_layout(given, FIELDS, _default_format(given, chosen), is_preset=is_preset)
    rows = _rows(given, layout, chosen)
    columns.sort(rows, given.value("sort", "N" if "Node" in given else ""), FIELDS)
    if "long" in given and "noheader" not in given:
        print(time.strftime("%a %b %d %H:%M:%S %Y"))
    layout.show(rows, with_header="noheader" not in given)
    return 0


def _chosen(given: Arguments, found: list[Partition]) -> list[Partition]:
    names, hosts = {name.lower() for name in given.items("partition")}, set(read_hosts(given.items("nodes")))
    states = {state for word in given.items("states") for state in _read_state(word.lower())} or set(SHORT_STATES)
    if "list-reasons" in given:
        states &= {"down", "draining", "drained"}
    if "dead" in given:
        states &= {"down"}
    if "responding" in given:
        states -= {"down"}
    return [
        each._replace(nodes=[node for node in each.nodes if node.state in states and (not hosts or node.name in hosts)])
        for each in found
        if not names or each.name.lower() in names
    ]


def _read_state(word: str) -> set[str]:
    if states := _ALIASES.get(word) or {name for name, short in SHORT_STATES.items() if word in (name, short, "all")}:
        return states
    raise SlurmError(f"Invalid node state specified: {word}. The states are {', '.join(SHORT_STATES)}")


def _default_format(given: Arguments, chosen: list[Partition]) -> str:
    pool = max([len("PARTITION"), *(len(each.name) + each.is_default for each in chosen)])
    host = max([len("NODELIST"), *(len(node.name) for each in chosen for node in each.nodes)])
    if "summarize" in given:
        return f"%{pool}P %.5a %.10l %.16F %N"
    if "list-reasons" in given:
        return "%20E %9u %19H %N"
    if "Node" in given and "long" in given:
        return f"%{host}N %.6D %.{pool}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
    if "Node" in given:
        return f"%{host}N %.6D %.{pool}P %6t"
    if "long" in given:
        return f"%{pool}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"
    return f"%{pool}P %.5a %.10l %.6D %.6t %N"


def _rows(given: Arguments, layout: Layout, chosen: list[Partition]) -> list[Row]:
    dividing = (*_TRAITS, *_SIZES) if "exact" in given else _TRAITS
    shown = [column.field for column in layout.columns if column.field in dividing]
    by_partition = any(field.title == "PARTITION" for field in shown) and "Node" not in given
    rows: dict[object, Row] = {}
    for partition in chosen:
        if not partition.nodes and by_partition:
            rows[partition.name] = Row(partition, [])
        for node in sorted(partition.nodes, key=lambda node: list(SHORT_STATES).index(node.state)):
            traits = tuple(field.read(Row(partition, [node])) for field in shown)
            row = rows.setdefault((traits, "Node" in given and (partition.name, node.name)), Row(partition, []))
            if all((other.name, other.address) != (node.name, node.address) for other in row.nodes):
                row.nodes.append(node)
    return list(rows.values())
