"""The real core on the real database, joined to simulated agents the way the service joins them to real ones."""

from collections import deque
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from batchyard.core import activity, agent_reports
from batchyard.core.explain import explain
from batchyard.core.jobs import job_operations, job_retry, notices, schedules
from batchyard.core.pools import pool_operations
from batchyard.core.scheduler import Core, tick
from batchyard.core.tasks import retention
from batchyard.model.errors import BatchError
from batchyard.model.protocol.messages import Hello, Prefetch, Recall, Result, Resync, Stop
from batchyard.model.replies.explanations import HeldNode, ReservationReport
from batchyard.model.settings import Settings
from batchyard.model.times import DAY
from tests.simulator.agent import Agent
from tests.simulator.checks import invariants
from tests.simulator.history import Commit
from tests.simulator.store import Store
from tests.simulator.witness import Witness

_START = 20_000 * DAY
_STEPS_REMEMBERED = 40
_MOST_ROUNDS = 2_000
_FORCEFUL = (
    job_operations.terminate_job,
    job_operations.delete_job,
    schedules.terminate_schedule,
    schedules.delete_schedule,
)


class Kept(NamedTuple):
    task: int
    report: ReservationReport


def _claims(reservation):
    held = zip(reservation.nodes, reservation.request.resources_by_rank, strict=True)
    nodes = tuple(
        HeldNode(node_id=node.id, slots=need.slots, gpus=need.gpu_count, memory=need.memory) for node, need in held
    )
    return reservation.task.key, nodes, reservation.since


class World:
    """Nothing moves by itself: each method is one step. Every commit is followed by the checks."""

    settings = Settings()

    def __init__(self, machine_names=("local",), refuses=lambda: False):
        self.now = _START
        self.store = Store()
        # By each key given out in this commit: the room that was kept at that moment, and the orders that were open.
        self.kept_at, self.open_at = {}, {}
        self.judged = None
        # If set, it says whose each new job, schedule and pool is.
        self.team = None
        self._start_core()
        self.view = self.store.view()
        self.witness = Witness(lambda: max(self.now, self.core.state.now))
        self.agents = [Agent(name, lambda: self.now, self.witness, refuses) for name in machine_names]
        self.witness.gangs.agents = self.agents
        # By pool key, the reservations that the core states.
        self.reservations = {}
        # The machines whose Hello this core has had, and that it has not been told to be gone.
        self.in_reach = set()
        # The prefetched orders that the core has asked to have back.
        self.unwanted = set()
        self.next_commit_fails = False
        self.commits = []
        self.recent_steps = deque(maxlen=_STEPS_REMEMBERED)
        self._group = None
        # The orders whose results the core has had in this commit, and those that a client has requeued in it.
        self._heard, self._requeued = set(), set()

    def note(self, *step):
        self.recent_steps.append((self.now - _START, step))

    def apply(self, operation, *arguments):
        """Return the operation's result, or its refusal."""
        if self._group is None:
            with self.one_commit():
                return self.apply(operation, *arguments)
        if self.team:
            arguments = *arguments, *self.team.owner_for(operation)
        self.note(operation.__name__, *arguments)
        if operation in _FORCEFUL and arguments[-2]:
            self._note_force(arguments[0].lower())
        elif operation is pool_operations.delete_pool:
            self.witness.deleted_pools.add(arguments[0].lower())
        elif operation is agent_reports.receive:
            self._note_reports(*arguments)
        try:
            result = self.core.apply(self.now, operation, *arguments)
        except BatchError as refusal:
            self.note("  refused", refusal.code)
            result = refusal
        else:
            self.witness.runs_seen.asked(operation, arguments, result)
            if operation is job_retry.requeue_task:
                self._requeued.update(key for key, order in self.core.state.orders.items() if order.requeues)
        self._group.append(result)
        return result

    @contextmanager
    def one_commit(self):
        self._group, self.kept_at, self.open_at = [], {}, {}
        self._heard, self._requeued = set(), set()
        yield
        results, self._group = self._group, None
        commands = self.core.flush()
        if self.next_commit_fails:
            self._fail_commit()
            return
        events = self.store.commit()
        before, self.view = self.view, self.store.view()
        self.commits.append(Commit(self.view, events, commands, results))
        self.witness.heard |= self._heard
        self.witness.requeued |= self._requeued
        self.witness.committed(self.view, before, [command for batch in commands.values() for command in batch])
        self.reservations = dict(self._stated_reservations())
        for batch in commands.values():
            self._note_unwanted(batch)
        invariants.after_commit(self, before, results, commands)
        for agent in self.agents:
            if agent.link is not None and agent.name in commands:
                agent.link.commands.append(commands[agent.name])

    def restart_server(self):
        self.note("the server restarts")
        self._rebuild()
        for agent in self.agents:
            agent.link = None

    def stop(self):
        """As `batchyard stop`, and then a command that starts a server only to read."""
        for agent in list(self.agents):
            self.restart_agent(agent, cleanly=True)
        self.settings = replace(self.settings, paused=True)
        self.restart_server()

    def resume(self):
        self.settings = replace(self.settings, paused=False)
        self.apply(activity.resume)

    def discard(self):
        """Plays the garbage collector, whose requests reach each agent after the commands sent before them."""
        if self.view.discards and all(agent.link is not None and not agent.link.commands for agent in self.agents):
            for discard in self.view.discards.values():
                self.witness.runs_seen.discarding(self.view, discard)
                if shipping := self.witness.shipping:
                    shipping.discard(discard)
                for agent in self.agents if discard.has_directories else ():
                    agent.discard(discard)
            self.apply(retention.finish_discards, list(self.view.discards))

    def post_notices(self, problem=None):
        """Try each notice that is due."""
        for owed in notices.owed(self.core.state):
            if owed.notice.due <= self.now:
                self.apply(notices.note_try, owed.job, owed.notice.key, problem)

    def purge(self, limit):
        self.store.purge(limit)
        self.store.commit()
        self.view = self.store.view()

    def connect(self, agent):
        if agent.link is None:
            self.note("connects", agent.name)
            agent.connect()

    def break_link(self, agent):
        if agent.link is not None:
            agent.link = None
            self.in_reach.discard(agent.name)
            self.apply(agent_reports.disconnect, agent.name)

    def restart_agent(self, agent, *, cleanly):
        self.break_link(agent)
        self.note("stops" if cleanly else "dies", agent.name)
        agent.restart(cleanly=cleanly)

    def lose_node(self, agent, node_id):
        self.note("loses its directory", node_id)
        agent.lose(node_id)

    def deliver_commands(self, agent):
        commands = agent.link.commands.popleft()
        self.note("obeys", agent.name, commands)
        agent.obey(commands)

    def deliver_reports(self, agent, batches=1):
        reports = [report for _ in range(batches) for report in agent.link.reports.popleft()]
        self.apply(agent_reports.receive, agent.name, reports)

    def end(self, agent, process, exit_code=0, *, linger=False, stderr="", out_of_memory=False):
        self.note("ends", process.launch.order, "killed" if process.dying else exit_code, "lingers" * linger, stderr)
        if out_of_memory:
            self.note("  out of memory")
        agent.end(process, exit_code, linger=linger, stderr=stderr, out_of_memory=out_of_memory)

    def end_upload(self, agent, order, *, fails=False):
        self.note("ends the upload", order, "badly" * fails)
        agent.end_upload(order, fails=fails)

    def fill_disk(self, agent, *, full):
        self.note("runs short of disk" if full else "has disk again", agent.name)
        agent.fill_disk(full=full)

    def complain(self, agent, service, error_report):
        self.note("complains", service.launch.order, error_report)
        agent.complain(service, error_report)

    def exchange(self, *, ends=lambda agent: agent.dying, uploads=False):
        """Deliver every message, fire the timers that are due and end the chosen processes, until nothing moves."""
        for _ in range(_MOST_ROUNDS):
            if not any([self._move(agent, ends, uploads) for agent in list(self.agents)]):  # noqa: C419
                if self.core.next_wake is None or self.core.next_wake > self.now:
                    return
                self.apply(tick)
        raise AssertionError("the core and its agents never come to rest")

    def _move(self, agent, ends, uploads):
        if agent.link is not None and agent.link.commands:
            self.deliver_commands(agent)
        elif agent.link is not None and agent.link.reports:
            self.deliver_reports(agent, len(agent.link.reports))
        elif processes := ends(agent):
            for process in processes:
                self.end(agent, process)
        elif uploads and agent.uploads:
            self.end_upload(agent, next(iter(agent.uploads)))
        else:
            return False
        return True

    def _stated_reservations(self):
        for key, pool in self.view.pools.items():
            if report := explain.reservation(self.core.state, pool.spec.id):
                (job,) = (job for job in self.view.jobs.values() if job.spec.id == report.job_id)
                task = next((task.key for task in self.view.tasks_of(job) if task.id == report.task_id), None)
                yield key, Kept(task, report)

    def _note_reports(self, machine, reports):
        for report in reports:
            if isinstance(report, Hello):
                self.in_reach.add(machine)
                self._heard.update(result.order for result in report.finished)
            elif isinstance(report, Result) and machine in self.in_reach:
                self._heard.add(report.order)

    def _note_force(self, name):
        for key, job in self.view.jobs.items():
            if name in (job.spec.id.lower(), job.spec.id.lower().partition(":")[0]):
                self.witness.forced.add(key)

    def _note_unwanted(self, commands):
        for command in commands:
            if isinstance(command, Recall):
                self.unwanted.update(order.key for order in self.view.prefetch if order.node_id == command.node_id)
            elif isinstance(command, Stop):
                self.unwanted.add(command.order)
            elif isinstance(command, Prefetch):
                self.unwanted.discard(command.launch.order)

    def _fail_commit(self):
        self.note("the commit fails")
        self.next_commit_fails = False
        self.store.rollback()
        self._rebuild()
        for agent in self.agents:
            if agent.link is not None:
                agent.link.commands.append([Resync()])

    def _start_core(self):
        self.core = Core(self.store, {}, self.settings)
        state, new_key = self.core.state, self.core.state.unit_of_work.new_key

        def new_key_with_note():
            key = new_key()
            self.kept_at[key] = {
                state.pools[name].record.key: _claims(kept)
                for name, kept in state.reservations.items()
                if name in state.pools
            }
            self.open_at[key] = set(state.orders)
            return key

        state.unit_of_work.new_key = new_key_with_note

    def _rebuild(self):
        self._start_core()
        self.in_reach.clear()
        self.reservations = {}
