"""What must hold of each machine's nodes, cores, memory and GPUs, over all its nodes and pools, after every commit."""

from collections import Counter
from fractions import Fraction

from batchyard.model.records import OUT_OF_MEMORY, NodeIntent, NodeState, OrderKind, PoolState
from batchyard.model.specs.amounts import parse_memory
from batchyard.model.times import MINUTE
from tests.simulator.checks.room import may_pass_the_queue, slots_of


def nothing_is_oversold(world, before):
    view, memory, gpus = world.view, Counter(), Counter()
    for order in view.allocations:
        machine = view.nodes[order.node_id].machine
        memory[machine] += order.memory
        gpus.update({(machine, gpu): order.gpu_share or 1000 for gpu in order.gpus})
    assert max(gpus.values(), default=0) <= 1000, f"a GPU is oversold: {gpus}"
    # What was placed before a machine lost memory is only on its way out.
    for order in view.allocations:
        if order.memory and order.key not in before.orders:
            machine = view.machines[view.nodes[order.node_id].machine]
            has_shrunk = machine.name in before.machines and before.machines[machine.name].memory > machine.memory
            assert has_shrunk or memory[machine.name] <= machine.memory, f"memory is oversold on {machine}: {order}"


def cores_are_not_oversold(world, before):
    """In a cluster each task takes its slots' part of its machine."""
    view, load, grown = world.view, Counter(), set()
    for order in view.allocations if world.settings.is_cluster else ():
        node = view.nodes[order.node_id]
        load[node.machine] += Fraction(order.slots, slots_of(view, node))
        # What was placed before a machine lost cores is only on its way out.
        if order.key not in before.orders and not order.run and not may_pass_the_queue(view, order):
            grown.add(node.machine)
    assert all(load[machine] <= 1 for machine in grown), f"cores are oversold: {load}"


def nodes_follow_their_machines(world, before):
    view = world.view
    if not world.settings.is_cluster:
        return
    staying = [node for node in view.nodes.values() if node.intent is not NodeIntent.REMOVE]
    places = Counter((node.pool, node.machine) for node in staying)
    assert max(places.values(), default=0) <= 1, f"a pool has two nodes on one machine: {places}"
    for node in view.nodes.values():
        machine, pool = view.machines[node.machine], view.pools[node.pool]
        assert not pool.is_default or node.slots == machine.cores, f"{node} lacks the cores of {machine}"
        if machine.lost:
            is_down = node.state in (NodeState.UNUSABLE, NodeState.DEALLOCATED, NodeState.PREEMPTED)
            assert is_down or node.intent, f"a node goes on, though its machine is lost: {node}"
    for pool in (pool for pool in view.pools.values() if pool.state is PoolState.ACTIVE):
        free = {name for name in world.in_reach & view.machines.keys() if not view.machines[name].is_leaving}
        free -= {node.machine for node in view.nodes_of(pool)}
        if not pool.is_default:
            # One that has just come back waits for those that were cut off with it.
            state = world.core.state
            held = {name for name in view.machines if 0 < state.machines[name].held_until - state.now <= 5 * MINUTE}
            free -= held
            if any(view.machines[name].shortage is None for name in held):
                # It is worth that wait, as a node would be unusable on a machine with a shortage.
                free = {name for name in free if view.machines[name].shortage is None}
        is_stranded = any(view.machines[n.machine].lost and n.state is NodeState.UNUSABLE for n in view.nodes_of(pool))
        wants_one = pool.is_default or (is_stranded and not pool.is_for_a_run)
        assert not (free and wants_one), f"{pool} has no node on {free}"


def memory_follows_the_range(world, before):
    """It starts at the bottom, and at most doubles for each try that has run out."""
    view = world.view
    for order in view.allocations:
        spec = view.specs.get(order.task)
        if spec is None or order.key in before.orders or order.kind is OrderKind.UPLOAD:
            continue
        role = spec.parts()[order.rank].role if order.kind is OrderKind.ALLOCATION else None
        first, most = parse_memory(role.memory if role and role.memory else spec.memory)
        failures = [record.failure.code for record in view.tries_of(view.tasks[order.task]) if record.failure]
        most = min(most, first << failures.count(OUT_OF_MEMORY))
        assert first <= order.memory <= most, f"memory is outside its range: {order}"
