"""A database that the release of schema 2 wrote, driven by its simulator, with a machine for each node.

`busy` runs two of its three tasks. `short` has lost a machine, and asks for another, as `waiting` does for its first.
`train` has lost one too, and its gang waits for a word from the other.
"""

from contextlib import closing

import pytest

from batchyard.core import agent_reports
from batchyard.core.scheduler import Core, tick
from batchyard.model.protocol.fleet import KnownMachine
from batchyard.model.protocol.messages import PROTOCOL_VERSION, Boot, Booted, Clear, Cleared, Hello, Launch
from batchyard.model.records import AllocationState, TaskState
from batchyard.model.settings import Settings
from batchyard.model.times import MINUTE
from batchyard.store.database import Database
from tests.formats.released import unpack

RESULTS = {Boot: Booted, Clear: Cleared}
NODES = {
    "machine-14": "node-000005",
    "machine-2": "node-000001",
    "machine-3": "node-000002",
    "machine-8": "node-000003",
}


@pytest.fixture
def core(tmp_path):
    with closing(Database(unpack("version-2-ray", tmp_path) / "batchyard.db")) as database:
        core = Core(database, {}, Settings(is_cluster=True))
        core.apply(0, tick)
        yield core


def settle(core):
    """Returns the nodes that were given a task."""
    launched = []
    core.apply(core.state.now + MINUTE, tick)
    while commands := core.flush():
        for machine, batch in commands.items():
            launched += [each.node_id for each in batch if isinstance(each, Launch)]
            done = [RESULTS[type(it)](order=it.order, start_time=0, end_time=0) for it in batch if type(it) in RESULTS]
            core.apply(0, agent_reports.receive, machine, done)
    return launched


def greet(core, machine):
    holdings = {"nodes": [NODES[machine]], "unfinished": [], "finished": []}
    hello = Hello(version=PROTOCOL_VERSION, boot="new", session="s", address="a", host="h", cores=2, **holdings)
    core.apply(0, agent_reports.receive, machine, [hello])
    return settle(core)


def machines_of(core, pool):
    return {node.record.machine for node in core.state.pool(pool).nodes.values()}


def test_its_machines_are_fenced_by_the_lease_that_they_had(core):
    known = {each.name: each for each in core.take_fleet().machines if not each.lost}
    assert known == {name: KnownMachine(name=name, host=f"ray-{name}", lease_seconds=90) for name in NODES}
    assert [task.state for task in core.state.job("busy").tasks.values()] == [TaskState.RUNNING] * 2 + [
        TaskState.ACTIVE
    ]


def test_its_nodes_stay_its_tasks_run_again_and_its_pools_get_the_nodes_that_they_asked_for(core):
    launched = [node for machine in NODES for node in greet(core, machine)]
    state = core.state
    assert (launched, set(state.machines)) == (["node-000001", "node-000002"], set(NODES))
    assert {state.nodes[node].record.machine: node for node in NODES.values()} == NODES
    sizes = {name: (len(pool.nodes), pool.record.allocation_state) for name, pool in state.pools.items()}
    wanted = {"busy": 2, "short": 2, "train": 2, "waiting": 1}
    assert sizes == {name: (size, AllocationState.STEADY) for name, size in wanted.items()}
    assert [task.retry_count for job in state.jobs.values() for task in job.tasks.values()] == [0] * 4


def test_a_machine_that_does_not_come_back_makes_way_for_another(core):
    returned = core.state.now
    greet(core, "machine-8")
    core.apply(0, agent_reports.lose, "machine-2")
    settle(core)
    assert machines_of(core, "busy") == {"machine-2", "machine-3"}
    # Only then does a machine that has just reconnected count as free.
    core.apply(returned + 5 * MINUTE, tick)
    settle(core)
    assert machines_of(core, "busy") == {"machine-3", "machine-8"}
