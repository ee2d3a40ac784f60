"""A gang under restarts, wherever in its life they come."""

from contextlib import closing
from itertools import count

import pytest

from batchyard.core.jobs import task_operations
from batchyard.core.scheduler import tick
from batchyard.model.records import GangPhase, TaskState
from batchyard.model.specs.gangs import MultiInstanceSettings
from batchyard.model.specs.tasks import TaskSpec
from tests.core.yard import PREPARED, Yard, gang_of, limited
from tests.simulator.parts import output_file

_KINDS = {
    "gang": {"gang": gang_of(2)},
    "instances": {
        "multi_instance_settings": MultiInstanceSettings(coordination_command_line="up", number_of_instances=2)
    },
}


def step(yard):
    """One thing happens. In the first attempt, rank 0 fails while the other member runs on."""
    agent = yard.agent
    if agent.link.commands:
        yard.deliver_commands(agent)
    elif agent.link.reports:
        yard.deliver_reports(agent)
    elif agent.uploads:
        yard.end_upload(agent, next(iter(agent.uploads)))
    elif agent.dying:
        yard.end(agent, agent.dying[0])
    elif yard.task("train").gang.phase is GangPhase.WARNING:
        yard.now = yard.core.next_wake
        yard.apply(tick)
    else:
        process = agent.workers[0]
        fails = process.launch.arguments == ["work"] and process.launch.environment["BATCHYARD_ATTEMPT"] == "1"
        yard.end(agent, process, int(fails), linger=process.launch.arguments == ["up"])


def lives(kind, disturb):
    """Yield the phase at which each life was disturbed, one step later each time, and how it ended."""
    for moment in count():
        yard = Yard()
        with closing(yard.store):
            yard.add_pool(nodes=2)
            yard.add_job(**PREPARED)
            settings = {"constraints": limited("PT1H", retries=1), "output_files": (output_file(),), **_KINDS[kind]}
            spec = TaskSpec(id="train", command_line="work", **settings)
            yard.apply(task_operations.add_task, "job", spec)
            phase = None
            for number in count():
                if yard.task("train").state is TaskState.COMPLETED:
                    break
                if number == moment:
                    phase = yard.task("train").gang.phase
                    disturb(yard)
                    yard.connect(yard.agent)
                step(yard)
            if number <= moment:
                return
            assert (yard.agent.leases, yard.agent.processes) == ({}, {})
            yield phase, yard.task("train")


@pytest.mark.parametrize(
    ("kind", "lacks"), [("gang", {GangPhase.COORDINATING}), ("instances", {GangPhase.WARNING, GangPhase.STOPPING})]
)
def test_a_restart_of_the_server_in_any_phase_changes_nothing(kind, lacks):
    ends = list(lives(kind, Yard.restart_server))
    assert {phase for phase, _ in ends} == set(GangPhase) - lacks
    assert {(task.exit_code, task.gang.attempt, task.retry_count, task.requeue_count) for _, task in ends} == {
        (0, 2, 1, 0)
    }


@pytest.mark.slow
@pytest.mark.parametrize("kind", _KINDS)
@pytest.mark.parametrize("cleanly", [True, False])
def test_a_restart_of_the_agent_in_any_phase_never_fails_the_gang(kind, cleanly):
    ends = list(lives(kind, lambda yard: yard.restart_agent(yard.agent, cleanly=cleanly)))
    assert {(task.exit_code, task.failure) for _, task in ends} == {(0, None)}
    assert {task.requeue_count for _, task in ends} == {0, 1}
