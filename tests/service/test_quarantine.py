"""A report that meets a bug costs its own work, and no other."""

import asyncio
import json

import pytest

from batchyard.core import agent_reports, scheduler
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import pool_operations
from batchyard.core.state.entities import Job
from batchyard.core.tasks import task_lifecycle
from batchyard.model.errors import BatchError
from batchyard.model.protocol import messages
from batchyard.model.protocol.messages import Boot, Booted, Confirm, Finished, Hello, Launch, Resync
from batchyard.model.records import OrderKind
from batchyard.model.specs.jobs import JobSpec, PoolInfo
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.service import backoff, quarantine

pytestmark = pytest.mark.anyio

RECENT = "The scheduler met an unexpected error in the last 10 minutes."
HELD = "A result from an agent cannot be recorded, and its work is held up."
TASKS = ("before", "bad", "after", "last")


class Agent:
    """Ends every order at once, and repeats each result in its Hellos until it is confirmed."""

    def __init__(self, rig):
        self.rig, self.nodes, self.kept, self.launched, self.barriers = rig, [], {}, [], ()

    def send(self, _machine, commands):
        times = {"start_time": self.rig.service.now(), "end_time": self.rig.service.now()}
        results = []
        for command in commands:
            if isinstance(command, Boot):
                self.nodes.append(command.node_id)
                results.append(Booted(order=command.order, **times))
            elif isinstance(command, Launch):
                self.launched.append(command.environment["AZ_BATCH_TASK_ID"])
                results.append(Finished(order=command.order, exit_code=0, stderr_tail=self.launched[-1], **times))
            elif isinstance(command, Confirm):
                self.kept = {order: each for order, each in self.kept.items() if order not in command.orders}
            elif isinstance(command, Resync):
                self.greet()
        self.kept |= {result.order: result for result in results}
        if results:
            self.rig.report(*results)

    def greet(self):
        names = {"version": messages.PROTOCOL_VERSION, "boot": "b", "session": "s", "address": "127.0.0.1"}
        backlog = {"finished": list(self.kept.values()), "barrier_reports": self.barriers}
        self.rig.report(Hello(**names, **backlog, nodes=self.nodes, unfinished=[]))

    async def run(self, until_ended=TASKS):
        apply = self.rig.service.apply
        await asyncio.gather(
            apply(pool_operations.add_pool, PoolSpec(id="pool", target_dedicated_nodes=1, task_slots_per_node=3)),
            apply(job_operations.add_job, JobSpec(id="job", pool_info=PoolInfo(pool_id="pool"))),
            apply(task_operations.add_tasks, "job", [TaskSpec(id=name, command_line="true") for name in TASKS]),
        )
        await self.rig.wait_for(lambda: self.failures().keys() == set(until_ended))
        assert sorted(self.launched) == sorted(TASKS)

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


def break_handler(monkeypatch, when, error=ZeroDivisionError):
    handlers = agent_reports._ON_FINISH
    monkeypatch.setitem(handlers, OrderKind.TASK, breaking(handlers[OrderKind.TASK], when, error))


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
    failures = {name: (each["code"], each["category"]) for name, each in agent.failures().items() if each}
    assert failures == {"bad": ("InternalError", "servererror")}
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


async def test_a_result_whose_task_cannot_even_fail_stays_with_its_agent(rig, agent, monkeypatch):
    complete = breaking(task_lifecycle.complete, lambda _state, _job, task, *_: task.id == "bad")
    monkeypatch.setattr(task_lifecycle, "complete", complete)
    await agent.run(until_ended=set(TASKS) - {"bad"})
    await rig.wait_for(lambda: [result.stderr_tail for result in agent.kept.values()] == ["bad"])
    assert not any(agent.failures().values())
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
