"""Every planned stop gives notice and time to save, and is no success."""

import pytest

from batchyard.core import agent_reports
from batchyard.core.jobs import job_operations, task_operations
from batchyard.core.pools import node_operations, pool_operations
from batchyard.model.conditions import UNCONDITIONAL
from batchyard.model.protocol.messages import MACHINE_LEAVING, DiskChanged
from batchyard.model.records import TaskState
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.gangs import Framework, GangSpec, Role
from batchyard.model.specs.jobs import DisableOption, JobConstraints
from batchyard.model.specs.pools import DrainOption
from batchyard.model.specs.runs import RunSettings
from batchyard.model.times import HOUR, SECOND
from tests.core.yard import after, gang_of, limited

NODE = "node-000001"
CANCEL = (task_operations.terminate_task, "job", "train", UNCONDITIONAL)
REQUEUES = {
    "disable": (job_operations.disable_job, "job", DisableOption.REQUEUE, UNCONDITIONAL),
    "drain": (node_operations.disable_scheduling, "pool", NODE, DrainOption.REQUEUE),
    "pool deletion": (pool_operations.delete_pool, "pool", UNCONDITIONAL),
}
ENDINGS = {
    "cancel": CANCEL,
    "terminate": (job_operations.terminate_job, "job", "UserTerminate", False, UNCONDITIONAL),
    "disable to terminate": (job_operations.disable_job, "job", DisableOption.TERMINATE, UNCONDITIONAL),
    "drain to terminate": (node_operations.disable_scheduling, "pool", NODE, DrainOption.TERMINATE),
}
RUN = RunSettings(grace_period="PT45S")
KINDS = {
    "task of run": (RUN, None, ["train"]),
    "gang of run": (RUN, gang_of(2), ["train/0", "train/1"]),
    "gang of the API": (None, gang_of(2, grace_period="PT45S"), ["train/0", "train/1"]),
}


def start(yard, gang, run=None, job_limit=None, **settings):
    yard.kills_work = False
    yard.add_pool(slots=4)
    limits = {"constraints": JobConstraints(max_wall_clock_time=job_limit)} if job_limit else {}
    yard.add_job(run=run, uses_task_dependencies=True, **limits)
    yard.add_tasks("train", gang=gang, **settings)


@pytest.mark.parametrize("stop", [*REQUEUES, *ENDINGS, "task's time limit", "job's time limit"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_planned_stop_gives_notice_and_grace_and_is_no_success(yard, kind, stop):
    run, gang, names = KINDS[kind]
    limits = {"task's time limit": {"constraints": limited("PT1H")}, "job's time limit": {"job_limit": "PT1H"}}
    start(yard, gang, run, **limits.get(stop, {}))
    yard.add_tasks("child", depends_on=after("train"))
    if stop in limits:
        yard.wait(HOUR + SECOND)
    else:
        yard.do(*(REQUEUES | ENDINGS)[stop])
    for name in names:
        assert (yard.process(name).has_grace, yard.process(name).launch.grace) == (True, 45 * SECOND)
        if gang:
            service = yard.process("train/coordinator")
            assert (service.gang_status.preempted, service.dying) == (True, False)
        yard.finish(name, 0)
    if gang:
        yard.finish("train/coordinator")
    yard.finish_uploads()
    task = yard.task("train")
    if stop in REQUEUES:
        assert (task.state, task.requeue_count, task.retry_count) == (TaskState.ACTIVE, 1, 0)
    else:
        assert (task.state, task.failure.code) == (TaskState.COMPLETED, "TaskEnded")
    assert yard.task("child").tries == 0


@pytest.mark.parametrize("kind", KINDS)
def test_neither_a_time_limit_nor_a_cancel_cuts_short_the_grace_of_an_earlier_stop(yard, kind):
    run, gang, names = KINDS[kind]
    start(yard, gang, run, constraints=limited("PT10S"))
    yard.do(*REQUEUES["disable"])
    yard.wait(20 * SECOND)
    yard.do(*CANCEL)
    assert all(yard.process(name).has_grace for name in names)


def test_a_member_that_dies_of_sigterm_leaves_the_others_their_grace(yard):
    start(yard, gang_of(2))
    yard.do(*CANCEL)
    yard.finish("train/1", 143)
    yard.wait(8 * SECOND)
    service = yard.process("train/coordinator")
    assert (yard.process("train/0").has_grace, service.dying, service.gang_status.failure) == (True, False, None)


def with_servers(framework=Framework.TENSORFLOW, background=None):
    roles = (Role(name=name, num_tasks=1, background=background) for name in ("worker", "ps"))
    return GangSpec(roles=(Role(name="chief", num_tasks=1), *roles), framework=framework)


def with_grace(yard):
    return [yard.process(name).has_grace for name in ("train/1", "train/2")]


def test_parameter_servers_stay_until_their_chief_has_saved(yard):
    start(yard, with_servers())
    yard.do(*CANCEL)
    assert len(yard.agent.dying) == 1
    yard.finish("train/0")
    assert with_grace(yard) == [True, True]


def test_background_ranks_are_told_with_the_rest(yard):
    start(yard, with_servers(Framework.PYTORCH, background=True))
    yard.do(*CANCEL)
    assert with_grace(yard) == [True, True]


def test_cutting_the_grace_short_includes_those_that_stop_last(yard):
    start(yard, with_servers(), RUN)
    yard.do(*CANCEL)
    yard.do(job_operations.cut_grace_short, "job")
    yard.finish("train/0")
    assert (len(yard.agent.dying), with_grace(yard)) == (2, [False, False])


@pytest.mark.parametrize(
    ("roles", "awaited"),
    [
        ("chief worker ps evaluator", ["chief", "evaluator"]),
        ("chief worker evaluator", ["chief", "worker", "evaluator"]),
        ("worker ps", ["worker"]),
    ],
)
def test_tensorflow_s_workers_are_waited_for_unless_a_chief_has_parameter_servers(roles, awaited):
    gang = GangSpec(roles=tuple(Role(name=name, num_tasks=1) for name in roles.split()), framework=Framework.TENSORFLOW)
    assert [role.name for role in gang.roles if not gang.is_background(role)] == awaited


def test_tensorflow_s_workers_are_waited_for_if_their_chief_is_not(yard):
    others = (Role(name=name, num_tasks=1) for name in ("worker", "ps", "evaluator"))
    chief = Role(name="chief", num_tasks=1, background=True)
    start(yard, GangSpec(roles=(chief, *others), framework=Framework.TENSORFLOW))
    yard.finish("train/3", 0)
    assert not yard.agent.dying
    yard.finish("train/1", 0)
    assert yard.task("train").gang.succeeded


@pytest.mark.parametrize(("own", "expected"), [(None, "45"), ("7", "7")])
@pytest.mark.parametrize("kind", KINDS)
def test_torchrun_is_told_of_a_grace_longer_than_its_own(yard, kind, own, expected):
    run, gang, names = KINDS[kind]
    name = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
    start(yard, gang, run, environment_settings=(EnvironmentSetting(name=name, value=own),) if own else ())
    assert yard.process(names[0]).launch.environment[name] == expected


def test_a_member_s_container_gets_its_gang_s_gpus_and_no_others(yard):
    yard.fit_gpus(3)
    start(yard, gang_of(2), gpus=1, container_settings=ContainerSettings(image_name="x"))
    first, second = (yard.process(name).launch for name in ("train/0", "train/1"))
    assert first.gang_devices == second.gang_devices == first.devices + second.devices


@pytest.mark.parametrize("kind", KINDS)
def test_a_machine_that_is_leaving_has_its_tasks_stopped_with_grace_and_gets_no_more(yard, kind):
    run, gang, names = KINDS[kind]
    start(yard, gang, run)
    yard.agent.shortage = MACHINE_LEAVING
    yard.do(agent_reports.receive, yard.agent.name, [DiskChanged(shortage=MACHINE_LEAVING)])
    for name in names:
        assert (yard.process(name).has_grace, yard.agent.may_leave) == (True, False)
        yard.finish(name)
    yard.kills_work = True
    yard.settle()
    yard.wait(2 * SECOND)
    assert yard.agent.may_leave
    assert (yard.task("train").state, yard.task("train").requeue_count, yard.running) == (TaskState.ACTIVE, 1, {})
