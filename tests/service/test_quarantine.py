"""A report that meets a bug costs its own work, and no other."""

import asyncio
import json

import pytest

from batchyard.core import agent_reports, scheduler
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.state.work import Job
from batchyard.core.tasks import prefetch, task_lifecycle
from batchyard.model.errors import BatchError
from batchyard.model.protocol import messages
from batchyard.model.protocol.messages import Boot, Booted, Confirm, Finished, Hello, Launch, Resync
from batchyard.model.records import OrderKind
from batchyard.model.specs import files
from batchyard.model.specs.fields import TaskConstraints
from batchyard.model.specs.gangs import GangSpec, Role
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.service import backoff, quarantine

pytestmark = pytest.mark.anyio

RECENT = "The scheduler met an unexpected error in the last 10 minutes."
HELD = "A result from an agent cannot be recorded, and its work is held up."
TASKS = ("before", "bad", "after", "last")
OTHERS = set(TASKS) - {"bad"}
# By its last few, a job has earned its prefetch.
MANY = (*(f"t{number}" for number in range(30)), "bad", "after", "last")
ONLY_BAD = {"bad": ("InternalError", "servererror")}
GANG = {
    "gang": GangSpec(roles=(Role(name="worker", num_tasks=2),)),
    "constraints": TaskConstraints(max_task_retry_count=2),
}
FILES = {
    "output_files": (
        files.OutputFile(
            file_pattern="out",
            destination=files.Destination(container=files.ContainerDestination(container_url="batchyard://results")),
            upload_options=files.UploadOptions(upload_condition=files.UploadCondition.SUCCESS),
        ),
    )
}


class Agent:
    """Ends every order at once, but for those of `endless` tasks, and repeats each result until it is confirmed."""

    def __init__(self, rig):
        self.rig, self.nodes, self.kept, self.launched, self.barriers = rig, [], {}, [], ()
        self.boot, self.running, self.endless, self.prefetched = "b", set(), set(), []
        self._waiting, self._results = [], []

    def send(self, _machine, commands):
        # They come behind the launches that they are to follow.
        self._waiting = [command.launch for command in commands if isinstance(command, messages.Prefetch)]
        self._results = []
        for command in commands:
            self._obey(command)
        self.kept |= {result.order: result for result in self._results}
        returned = [messages.Returned(orders=[launch.order for launch in self._waiting])] * bool(self._waiting)
        if self._results or returned:
            self.rig.report(*self._results, *returned)

    def _obey(self, command):
        match command:
            case Boot():
                self.nodes.append(command.node_id)
                self._end(Booted, command)
            case Launch():
                self._launch(command)
            case messages.FindPorts():
                self._end(messages.PortsFound, command, ports=tuple(range(5000, 5000 + command.count)))
            case messages.Upload():
                self._end(messages.Uploaded, command)
            case messages.Clear():
                self._end(messages.Cleared, command)
            case messages.Stop() if command.order in self.running:
                self.running.remove(command.order)
                self._end(Finished, command, stopped=True, exit_code=143)
            case Confirm():
                self.kept = {order: each for order, each in self.kept.items() if order not in command.orders}
            case Resync():
                self.greet()

    def _launch(self, launch):
        name = None if launch.coordinator_config else launch.environment["AZ_BATCH_TASK_ID"]
        if name and not launch.rank:
            self.launched.append(name)
        if name is None or name in self.endless:
            self.running.add(launch.order)
            return
        successor = self._waiting.pop(0) if self._waiting else None
        self._end(Finished, launch, exit_code=0, stderr_tail=name, successor=successor and successor.order)
        if successor:
            self.prefetched.append(successor.environment["AZ_BATCH_TASK_ID"])
            self._launch(successor)

    def _end(self, kind, command, **fields):
        now = self.rig.service.now()
        self._results.append(kind(order=command.order, start_time=now, end_time=now, **fields))

    def greet(self):
        names = {"version": messages.PROTOCOL_VERSION, "boot": self.boot, "session": "s", "address": "127.0.0.1"}
        backlog = {"finished": list(self.kept.values()), "barrier_reports": self.barriers}
        self.rig.report(Hello(**names, **backlog, nodes=self.nodes, unfinished=list(self.running)))

    def restart(self):
        self.boot, self.running = f"after {self.boot}", set()
        self.greet()

    async def run(self, until_ended=None, names=TASKS, slots=3, never_launched=(), **bad):
        """`bad` holds the settings of the task of that name."""
        apply, until_ended = self.rig.service.apply, set(names if until_ended is None else until_ended)
        tasks = [TaskSpec(id=name, command_line="true", **(bad if name == "bad" else {})) for name in names]
        await asyncio.gather(
            apply(pool_operations.add_pool, PoolSpec(id="pool", target_dedicated_nodes=1, task_slots_per_node=slots)),
            apply(job_operations.add_job, JobSpec(id="job", pool_info=PoolInfo(pool_id="pool"))),
            apply(task_operations.add_tasks, "job", tasks),
        )
        await self.rig.wait_for(lambda: self.failures().keys() == until_ended)
        await self.rig.wait_for(lambda: len(self.launched) + len(never_launched) >= len(names))
        assert sorted(self.launched) == sorted(set(names) - set(never_launched))

    async def run_another(self):
        await self.rig.service.apply(task_operations.add_tasks, "job", [TaskSpec(id="another", command_line="true")])
        await self.rig.wait_for(lambda: "another" in self.failures())

    def errors(self):
        return {name: (each["code"], each["category"]) for name, each in self.failures().items() if each}

    def failures(self):
        tasks = map(json.loads, self.rig.stored("tasks", "record"))
        return {task["id"]: task.get("failure") for task in tasks if task.get("state") == "completed"}


@pytest.fixture
def agent(rig, monkeypatch):
    agent = Agent(rig)
    monkeypatch.setattr(rig, "send", agent.send)
    monkeypatch.setattr(backoff.Backoff, "seconds_left", 0)
    return agent


def breaking(function, when, error=ZeroDivisionError):
    def broken(*arguments):
        if when(*arguments):
            raise error
        return function(*arguments)

    return broken


def break_handler(monkeypatch, when, error=ZeroDivisionError, kind=OrderKind.TASK):
    handlers = agent_reports._ON_FINISH
    monkeypatch.setitem(handlers, kind, breaking(handlers[kind], when, error))


def is_bad(state, order, _report):
    return state.jobs_by_key[order.job].tasks[order.task].id == "bad"


@pytest.mark.parametrize("place", ["handler", "refusal", "reconciling", "writing"])
async def test_a_result_that_meets_a_bug_fails_its_task_alone_and_health_says_so(rig, agent, monkeypatch, place):
    if place == "reconciling":

        def has_succeeded(state, job):
            return (task := state.find_task(job, "bad")) and task.exit_code == 0

        monkeypatch.setitem(scheduler._RECONCILERS, Job, breaking(scheduler._RECONCILERS[Job], has_succeeded))
    elif place == "writing":
        write = breaking(rig.database.write, lambda changes: any(each.stderr_tail == "bad" for each in changes.tries))
        monkeypatch.setattr(rig.database, "write", write)
    else:
        break_handler(monkeypatch, is_bad, BatchError("JobNotFound") if place == "refusal" else ZeroDivisionError)
    await agent.run()
    assert agent.errors() == ONLY_BAD
    await rig.wait_for(lambda: not agent.kept)
    assert rig.service.problems == [RECENT]
    monkeypatch.setattr(quarantine, "_UNHEALTHY_MINUTES", 0)
    assert rig.service.problems == []


async def test_a_fault_that_does_not_come_again_fails_no_task(rig, agent, monkeypatch):
    faults = [True]
    break_handler(monkeypatch, lambda *_: faults and faults.pop())
    await agent.run()
    assert not any(agent.failures().values())
    assert rig.service.problems == [RECENT]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (OrderKind.UPLOAD, FILES),
        (OrderKind.MEMBER, GANG),
        (OrderKind.MEMBER_UPLOAD, GANG | FILES),
    ],
)
async def test_a_gang_or_an_upload_whose_result_meets_a_bug_fails_alone_and_is_not_run_again(
    rig, agent, monkeypatch, kind, settings
):
    break_handler(monkeypatch, lambda _state, order, _report: order.rank == bool(settings.get("gang")), kind=kind)
    await agent.run(**settings)
    assert agent.errors() == ONLY_BAD
    await rig.wait_for(lambda: not (agent.kept or agent.running or rig.stored("orders", "key")))
    assert rig.service.problems == [RECENT]


async def test_a_gang_whose_ports_meet_a_bug_fails_before_it_starts(agent, monkeypatch):
    break_handler(monkeypatch, is_bad, kind=OrderKind.PORTS)
    await agent.run(never_launched={"bad"}, **GANG)
    assert agent.errors() == ONLY_BAD


@pytest.mark.parametrize("kind", [OrderKind.COORDINATOR, OrderKind.SWEEP])
async def test_a_gang_that_has_succeeded_keeps_its_result_through_a_bug_in_winding_it_up(rig, agent, monkeypatch, kind):
    break_handler(monkeypatch, is_bad, kind=kind)
    await agent.run(**GANG)
    assert (agent.errors(), rig.service.problems) == ({}, [RECENT])


@pytest.mark.parametrize("place", ["start", "end"])
async def test_a_prefetched_task_that_meets_a_bug_fails_alone_and_no_task_runs_twice(rig, agent, monkeypatch, place):
    if place == "start":
        monkeypatch.setattr(prefetch, "start", breaking(prefetch.start, is_bad))
    else:
        break_handler(monkeypatch, is_bad)
    await agent.run(names=MANY, slots=1)
    assert {"bad", "after"} <= set(agent.prefetched)
    assert agent.errors() == ONLY_BAD
    assert rig.service.problems == [RECENT]


@pytest.mark.parametrize(("kind", "settings"), [(OrderKind.TASK, {}), (OrderKind.MEMBER, GANG)])
@pytest.mark.parametrize("event", ["restart", "loss"])
async def test_a_bug_in_interrupting_a_task_fails_it_and_its_machine_goes_on(
    rig, agent, monkeypatch, kind, settings, event
):
    break_handler(monkeypatch, is_bad, kind=kind)
    agent.endless = {"bad"}
    await agent.run(until_ended=OTHERS, slots=5, **settings)
    if event == "loss":
        rig.service.lost("local")
        await rig.wait_for(agent.errors)
    agent.restart()
    await agent.run_another()
    await rig.wait_for(agent.errors)
    assert (agent.errors(), agent.launched.count("bad")) == (ONLY_BAD, 1)


@pytest.mark.parametrize("event", ["nothing", "restart", "loss", "restart without its journal"])
async def test_a_result_whose_task_cannot_even_fail_stays_with_its_agent(rig, agent, monkeypatch, event):
    complete = breaking(task_lifecycle.complete, lambda _state, _job, task, *_: task.id == "bad")
    monkeypatch.setattr(task_lifecycle, "complete", complete)
    await agent.run(until_ended=OTHERS)
    await rig.wait_for(lambda: [result.stderr_tail for result in agent.kept.values()] == ["bad"])
    if event == "loss":
        rig.service.lost("local")
        await rig.service.apply(scheduler.tick)
    if "journal" in event:
        agent.kept.clear()
    kept = dict(agent.kept)
    if event != "nothing":
        agent.restart()
    await agent.run_another()
    await rig.wait_for(lambda: agent.kept == kept)
    assert (agent.errors(), "bad" in agent.failures(), agent.launched.count("bad")) == ({}, False, 1)
    assert rig.service.problems == [RECENT, HELD]


async def test_a_coordinators_report_that_meets_a_bug_is_set_aside(rig, agent, monkeypatch):
    monkeypatch.setattr(agent_reports.members, "hear_barriers", breaking(None, lambda *_: True))
    agent.barriers = (messages.BarriersReported(order=99, barriers=()),)
    agent.greet()
    await agent.run()
    assert not any(agent.failures().values())
    assert rig.service.problems == [RECENT]


async def test_a_boot_that_meets_a_bug_fails_its_node(rig, agent, monkeypatch):
    handlers = agent_reports._ON_FINISH
    boot = breaking(handlers[OrderKind.BOOT], lambda _state, _order, report: report.failure is None)
    monkeypatch.setitem(handlers, OrderKind.BOOT, boot)
    await rig.service.apply(pool_operations.add_pool, PoolSpec(id="pool", target_dedicated_nodes=1))
    await rig.wait_for(lambda: any("InternalError" in record for record in rig.stored("nodes", "record")))
