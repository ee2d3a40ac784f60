"""Remembers what really happened on the machines, and objects at once to what must never happen there."""

from collections import defaultdict

from batchyard.model.protocol.messages import Upload
from batchyard.model.records import ENDED, FOLDER_LOST, NodePhase, OrderKind, TaskState
from batchyard.model.specs.tasks import DependencyAction
from tests.simulator.checks.room import slots_of
from tests.simulator.gang_witness import GangWitness
from tests.simulator.run_witness import RunWitness


class Witness:
    def __init__(self, clock):
        self._clock = clock
        # The last committed form of everything, deleted or not.
        self.orders, self.jobs, self.specs, self.slots = {}, {}, {}, {}
        self.gangs = GangWitness(self.orders, self.specs)
        self.runs_seen = RunWitness()
        # Only some seeds ship logs, as that takes real files.
        self.shipping = None
        # When the core closed each order, and which launches were a multi-instance task's own command.
        self.closed, self.resumed = {}, set()
        # How each order really ended.
        self.results = {}
        # The orders whose results have reached the core, and those whose tasks a client has sent back to the queue.
        self.heard, self.requeued = set(), set()
        # The keys of the orders that reached an agent: by task, and by node and job since the node was last wiped.
        self.runs = defaultdict(list)
        self.preparations = defaultdict(lambda: defaultdict(list))
        self.releases = defaultdict(lambda: defaultdict(list))
        # By job, the lower-cased ids and the numbers that dependants may count on.
        self.satisfied = defaultdict(set)
        # The jobs that a client has ended or deleted by force.
        self.forced = set()
        self.deleted_pools = set()
        # By task, the uploads of output files and the collections of private directories that reached an agent.
        self.uploads, self.collections = defaultdict(dict), defaultdict(dict)
        self.lost_nodes, self.broken_nodes, self.deallocated_nodes = set(), set(), set()
        self._launched = set()
        self._preparations_before_boot = set()

    def committed(self, view, before, commands):
        self.closed |= dict.fromkeys(before.orders.keys() - view.orders.keys(), self._clock())
        self.gangs.committed(view, commands)
        self.runs_seen.committed(view, before)
        self.specs |= view.specs
        self.orders |= view.orders
        for key, job in view.jobs.items():
            if key in self.jobs and job.reopened != self.jobs[key].reopened:
                for by_job in (*self.preparations.values(), *self.releases.values()):
                    by_job.pop(key, None)
        self.jobs |= view.jobs
        self.deallocated_nodes |= {node.id for node in view.nodes.values() if node.phase is NodePhase.DEALLOCATED}
        self.slots |= {node.id: slots_of(view, node) for node in view.nodes.values()}
        for task, old in view.tasks_changed_since(before):
            if old and old.state is TaskState.COMPLETED and old.modified != task.modified:
                # Reactivated, perhaps because only its upload had failed.
                self.runs[task.key].clear()
            if task.state is TaskState.COMPLETED and self._satisfies(task, view.specs[task.key].exit_conditions):
                self.satisfied[task.job] |= {task.id.lower(), int(task.id)} if task.id.isdigit() else {task.id.lower()}

    def _satisfies(self, task, conditions):
        options = conditions and (
            conditions.default if self._was_stopped(task) else _options_for_exit(task, conditions)
        )
        if options is None or options.dependency_action is None:
            return task.failure is None
        return options.dependency_action is DependencyAction.SATISFY

    def _was_stopped(self, task):
        """Whether the service ended its run. To have only its upload cut short does not count."""
        if task.gang and task.gang.verdict and task.gang.culprit not in task.gang.suspects:
            # It was ended for a stall, an absence or a reported error, and not for a member's exit.
            return True
        if task.failure is None or task.failure.code != ENDED:
            return False
        if task.exit_code != 0:
            return True
        runs = (key for key, order in self.orders.items() if (order.kind, order.task) == (OrderKind.TASK, task.key))
        exits = [self.results[key] for key in runs if key in self.results and self.results[key].exit_code is not None]
        # A gang has the code 0 only if it succeeded.
        return task.gang is None and exits[-1].stopped

    def has_its_parents(self, job, spec):
        if not spec.depends_on:
            return True
        satisfied, (names, spans) = self.satisfied[job], (spec.depends_on.task_ids, spec.depends_on.task_id_ranges)
        ranged = (
            span.prefix.lower() + str(number).zfill(span.digits or 1) if span.prefix else number
            for span in spans
            for number in range(span.start, span.end + 1)
        )
        return all(name.lower() in satisfied for name in names) and all(parent in satisfied for parent in ranged)

    def ended_by_itself(self, order):
        result = self.results.get(order)
        # What finds its folder gone has not started.
        return result is not None and not result.stopped and not (result.failure and result.failure.code == FOLDER_LOST)

    def succeeded(self, order):
        return order in self.results and self.results[order].exit_code == 0

    def may_have_lost_its_files(self, key):
        order = self.orders[key]
        has_files = bool(self.specs[order.task].output_files) or self.jobs[order.job].spec.has_private_directories
        return order.node_id in self.lost_nodes and has_files

    def ran_out_of_time(self, kind, job, node_id):
        """A time limit counts from the order, so it can pass before a lost Launch has been sent again."""
        orders = (
            order for order in self.orders.values() if (order.kind, order.job, order.node_id) == (kind, job, node_id)
        )
        return any(order.deadline and order.deadline <= self._clock() for order in orders)

    def booted(self, node_id, failure):
        if failure is not None:
            self.broken_nodes.add(node_id)
        for orders in self.preparations[node_id].values():
            self._preparations_before_boot.update(orders)

    def lost(self, node_id):
        self.lost_nodes.add(node_id)

    def finished(self, report):
        self.results[report.order] = report

    def clearing(self, clear, victims):
        for process in victims:
            is_unwanted = process.lingers or process.dying or self.orders[process.launch.order].stop
            assert is_unwanted, f"{clear} kills a process that is still wanted: {process.launch}"
        if clear.remove and not clear.directory:
            self.preparations[clear.node_id].clear()
            self.releases[clear.node_id].clear()

    def launching(self, agent, launch):
        running = agent.running
        assert launch.order in self.orders, f"a launch was sent before its commit: {launch}"
        assert launch.order not in self._launched, f"an order is carried out twice: {launch}"
        self._launched.add(launch.order)
        order = self.orders[launch.order]
        others = [self.orders[process.launch.order] for process in running]
        for process in running:
            shares = (process.launch.node_id, process.launch.directory) == (launch.node_id, launch.directory)
            assert process.dying or not shares, f"two processes share a directory: {launch}"
        self.gangs.launching(agent, launch)
        self.runs_seen.launching(agent, launch, order, self.jobs.get(order.job))
        if launch.resumes:
            self.resumed.add(order.key)
        if order.kind is OrderKind.TASK:
            self._task_starts(order, others)
        elif order.kind is OrderKind.MEMBER:
            self._takes_its_place(order, others)
        elif order.kind is OrderKind.PREPARATION:
            self.preparations[order.node_id][order.job].append(order.key)
        elif order.kind is OrderKind.RELEASE:
            self._release_starts(order, others)

    def uploading(self, agent, upload):
        order = self.orders[upload.order]
        beside = [process for process in agent.running if self.orders[process.launch.order].task == order.task]
        assert not beside, f"an upload starts beside its task: {upload}"
        (self.uploads if isinstance(upload, Upload) else self.collections)[order.task][order.key] = upload

    def _takes_its_place(self, order, others):
        # When the job of a task may take more than there is, is checked against the store.
        queued = (each for each in [order, *others] if not self._has_parent(each))
        used = sum(self._slots_of(other) for other in queued if other.node_id == order.node_id)
        assert used <= self.slots[order.node_id], f"a slot is oversold to {order}"
        assert self.is_prepared(order.job, order.node_id), f"a task runs before its node's preparation: {order}"

    def _has_parent(self, order):
        job = self.jobs.get(order.job)
        return job and job.spec.run and job.spec.run.parent

    def _slots_of(self, order):
        if order.kind is not OrderKind.MEMBER:
            return order.slots
        spec = self.specs[order.task]
        if spec.gang is None or not spec.gang.oversubscribe:
            return spec.parts()[order.rank].resources.slots
        allocations = (
            allocation
            for allocation in reversed(self.orders.values())
            if allocation.kind is OrderKind.ALLOCATION and allocation.key < order.key
        )
        return next(
            allocation.slots
            for allocation in allocations
            if (allocation.task, allocation.rank) == (order.task, order.rank)
        )

    def _task_starts(self, order, others):
        self._takes_its_place(order, others)
        assert all(other.task != order.task for other in others), f"two runs of a task overlap: {order}"
        # To save its work and exit with 0 when it is told to stop is no success.
        ended = filter(self.ended_by_itself, self.runs[order.task])
        kept = (run for run in ended if not (self.may_have_lost_its_files(run) or run in self.requeued))
        assert not any(map(self.succeeded, kept)), f"a task runs again after it succeeded: {order}"
        self.runs[order.task].append(order.key)

    def is_prepared(self, job, node_id):
        spec, runs = self.jobs[job].spec.job_preparation_task, self.preparations[node_id][job]
        if spec is None:
            return True
        if spec.rerun_on_node_reboot_after_success:
            runs = [run for run in runs if run not in self._preparations_before_boot]
        if spec.wait_for_success:
            return any(map(self.succeeded, runs))
        return bool(runs) or self.ran_out_of_time(OrderKind.PREPARATION, job, node_id)

    def _release_starts(self, order, others):
        earlier = self.releases[order.node_id][order.job]
        assert not any(map(self.ended_by_itself, earlier)), f"a node is released twice: {order}"
        beside = [other for other in others if (other.job, other.node_id) == (order.job, order.node_id)]
        assert not beside, f"release starts beside {beside}"
        earlier.append(order.key)


def _options_for_exit(task, conditions):
    """The simulator's tasks list exit codes, an upload error and a default, and no other exit conditions."""
    if listed := [entry.exit_options for entry in conditions.exit_codes if entry.code == task.exit_code]:
        return listed[0]
    if task.failure is None:
        return None
    return (task.exit_code == 0 and conditions.file_upload_error) or conditions.default
