"""What the witness remembers about gangs, memory and GPUs, and what it objects to."""

from collections import defaultdict
from math import ceil

from batchyard.model.protocol.messages import SendGangStatus, Stop
from batchyard.model.records import OrderKind


class GangWitness:
    """A run is a task's key and an attempt's number."""

    def __init__(self, orders, specs):
        self._orders, self._specs = orders, specs
        self.agents = []
        # By order, the run for which it was issued.
        self.run_of = {}
        # By run: each rank's last order that reached an agent, and the ranks that its service has accused.
        self.launches = defaultdict(dict)
        self.accused = defaultdict(set)
        # By run: the ranks that its service has ever reported as not at a barrier.
        self.absent = defaultdict(set)
        # The runs that the core has given notice of a stop.
        self.preempted = set()
        self._latest = defaultdict(int)
        self._gpu_pools = set()

    def committed(self, view, commands):
        self._gpu_pools = {pool.spec.id for pool in view.pools.values() if pool.spec.vm_size.startswith("standard_n")}
        for order in view.orders.values():
            if order.key not in self.run_of and (task := view.tasks.get(order.task)) and task.gang:
                self.run_of[order.key] = task.key, task.gang.attempt
        for command in commands:
            is_notice = isinstance(command, SendGangStatus) and command.gang_status.preempted
            is_graceful = isinstance(command, Stop) and command.graceful and command.order in view.orders
            if is_notice or is_graceful:
                self.preempted.add(self.run_of.get(command.order))

    def error_reported(self, order, error_report):
        if error_report.fatal:
            self.accused[self.run_of[order]].add(error_report.rank)

    def barriers_reported(self, order, barriers):
        self.absent[self.run_of[order]].update(rank for each in barriers for rank in each.missing + each.left)

    def launching(self, agent, launch):
        order = self._orders[launch.order]
        # A multi-instance task's command joins what its coordination command has left.
        others = [
            process.launch
            for process in agent.processes.values()
            if not (launch.resumes and _place(process.launch) == _place(launch))
        ]
        if order.kind in (OrderKind.TASK, OrderKind.MEMBER):
            # Such a command and what it joins have one allocation between them.
            holders = list({(_place(other), other.task, other.try_number): other for other in others}.values())
            self._has_its_own_gpus(agent, launch, order, holders)
            _has_its_own_memory(agent, launch, holders)
        if order.kind in (OrderKind.MEMBER, OrderKind.COORDINATOR) and order.key in self.run_of:
            self._follows_the_last_attempt(launch, order)
            _has_its_own_port(agent, launch, others)

    def _has_its_own_gpus(self, agent, launch, order, others):
        spec, gpus = self._specs.get(order.task), _gpus(launch)
        if spec is not None:
            asked = spec.parts()[order.rank].resources if order.kind is OrderKind.MEMBER else spec.resources
            if spec.gpus is None and launch.environment["AZ_BATCH_POOL_ID"] in self._gpu_pools:
                asked = launch.resources
            wanted = ceil(asked.gpu_count)
            assert len(gpus & set(agent.gpus)) == len(gpus) == wanted, f"{order} sees the wrong GPUs: {gpus}"
        strangers = (each for each in others if each.task != launch.task and _gpus(each) & (_visible(launch) - gpus))
        assert not any(strangers), f"{order} sees the wrong GPUs: another task's"
        for gpu in gpus:
            users = [each for each in (launch, *others) if gpu in _gpus(each)]
            used = sum(each.resources.shares[0].size if each.resources.shares else 1000 for each in users)
            assert used <= 1000, f"a GPU is oversold by {order}"

    def _follows_the_last_attempt(self, launch, order):
        task, attempt = run = self.run_of[order.key]
        told = (
            launch.coordinator_config.attempt
            if launch.coordinator_config
            else int(launch.environment["BATCHYARD_ATTEMPT"])
        )
        assert told == attempt >= self._latest[task], f"the attempt number does not grow: {order}"
        self._latest[task] = attempt
        for key in (key for agent in self.agents for key in agent.processes):
            assert self._orders[key].task != task or self.run_of[key] == run, f"two attempts overlap: {order}"
        if order.kind is OrderKind.MEMBER:
            is_new = order.rank not in self.launches[run]
            assert is_new != launch.resumes, f"the attempt number does not grow: {order}"
            self.launches[run][order.rank] = order.key


def _has_its_own_memory(agent, launch, others):
    limits = sum(each.resources.memory for each in (launch, *others))
    assert not launch.resources.memory or limits <= agent.memory, f"memory is oversold by {launch}"


def _has_its_own_port(agent, launch, others):
    address = _address(launch)
    assert address not in map(_address, others), f"a port is shared by {launch}"
    host, _, port = address.partition(":")
    owner = launch.node_id, launch.directory.rpartition("/")[0]
    assert (host, agent.leases.get(int(port))) == (agent.address, owner), f"{address} is not leased to {launch}"


def _address(launch):
    return (
        launch.coordinator_config.address if launch.coordinator_config else launch.environment.get("BATCHYARD_ADDRESS")
    )


def _gpus(launch):
    """Those that it uses. A PyTorch rank with one GPU takes the one that its local rank picks."""
    if launch.resources.gpus == 1 and "LOCAL_RANK" in launch.environment:
        return {launch.environment["CUDA_VISIBLE_DEVICES"].split(",")[int(launch.environment["LOCAL_RANK"])]}
    return _visible(launch)


def _visible(launch):
    return set(launch.environment.get("CUDA_VISIBLE_DEVICES", "").split(",")) - {""}


def _place(launch):
    return launch.node_id, launch.directory
