import pytest

from batchyard.core.jobs import job_operations, job_retry, task_operations
from batchyard.core.pools import node_operations
from batchyard.model.conditions import Conditions
from batchyard.model.errors import BatchError
from batchyard.model.protocol.messages import Collect
from batchyard.model.specs.fields import EnvironmentSetting, TaskConstraints
from batchyard.model.specs.jobs import AutoPool, JobRetry, JobSpec, OnAllTasksComplete, PoolInfo, PoolLifetime
from batchyard.model.specs.pools import DrainOption, FillType, PoolTemplate, StartTask
from batchyard.model.specs.runs import JobSecrets, RunSettings
from batchyard.model.times import DAY, HOUR, SECOND
from batchyard.store.queries.view import View
from tests.core.yard import PREPARED, after, gang_of, limited

RUN = {"run": RunSettings(), "on_all_tasks_complete": OnAllTasksComplete.TERMINATE_JOB}
GANGS_TOO = pytest.mark.parametrize(("gang", "name"), [(None, "a"), (gang_of(1), "a/0")], ids=["task", "gang"])


def stored(yard):
    return View(yard.store._connection)


def results(yard, task_id):
    return [(each.number, each.result, each.exit_code) for each in stored(yard).tries(yard.task(task_id))]


def end(yard, name, exit_code=0):
    yard.finish(name, exit_code)
    yard.wait(2 * SECOND)
    yard.finish_uploads()


def cancel(yard):
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, Conditions())
    yard.finish_uploads()


@GANGS_TOO
def test_every_try_has_a_record_and_a_log_of_its_own(yard, gang, name):
    yard.add_pool()
    yard.add_job()
    yard.add_tasks("a", gang=gang, constraints=TaskConstraints(max_task_retry_count=1))
    logs = [yard.process(name).launch.log.number]
    end(yard, name, 3)
    logs.append(yard.process(name).launch.log.number)
    yard.do(node_operations.disable_scheduling, "pool", "node-000001", DrainOption.REQUEUE)
    yard.restart()
    yard.do(node_operations.enable_scheduling, "pool", "node-000001")
    logs.append(yard.process(name).launch.log.number)
    end(yard, name, 4)
    yard.do(task_operations.reactivate_task, "job", "a", Conditions())
    logs.append(yard.process(name).launch.log.number)
    end(yard, name)

    assert logs == [1, 2, 3, 4]
    assert [result for _, result, _ in results(yard, "a")] == ["failed", "interrupted", "failed", "succeeded"]
    assert [(number, code) for number, result, code in results(yard, "a") if result == "failed"] == [(1, 3), (3, 4)]


@GANGS_TOO
@pytest.mark.parametrize(("settings", "expected"), [(RUN, 2), ({}, 1)], ids=["run", "batch"])
def test_a_time_limit_uses_a_retry_only_in_a_job_of_run(yard, gang, name, settings, expected):
    yard.add_pool()
    yard.add_job(**settings)
    yard.add_tasks("a", gang=gang, constraints=limited("PT1M", retries=1))
    for _ in range(3):
        yard.wait(HOUR)
    yard.finish_uploads()
    assert [result for _, result, _ in results(yard, "a")] == ["timedOut"] * expected
    assert yard.task("a").state == "completed"


@GANGS_TOO
def test_a_planned_stop_has_the_jobs_grace_until_that_is_cut_short(yard, gang, name):
    yard.kills_work = False
    yard.add_pool()
    yard.add_job(run=RunSettings(grace_period="PT45S"))
    yard.add_tasks("a", gang=gang)
    launch = yard.process(name).launch
    yard.do(job_operations.terminate_job, "job", "UserTerminate", False, Conditions())
    assert (launch.grace, yard.view.orders[launch.order].graceful) == (45 * SECOND, True)
    yard.do(job_operations.cut_grace_short, "job")
    yard.wait(SECOND)
    assert not yard.view.orders[launch.order].graceful


def test_a_private_directory_is_the_same_until_a_fresh_retry_or_the_end_of_its_retention(yard):
    yard.add_pool()
    yard.add_job(**RUN)
    yard.add_tasks("a")
    generations = []
    for retry, pause in [(JobRetry(), 0), (JobRetry(fresh=True), 0), (JobRetry(), 8 * DAY), (JobRetry(), 0)]:
        generations.append(yard.process("a").launch.private.generation)
        assert len(stored(yard).discards(0, 9)) == (generations[-1] == 2)
        end(yard, "a", 1)
        yard.wait(pause)
        yard.do(job_retry.retry_all, "job", retry, "")
    assert generations == [0, 0, 1, 2]
    (discard,) = stored(yard).discards(0, 9)
    assert (discard.generation, discard.tries) == (2, 0), "its logs stay as long as the job"


@pytest.mark.parametrize(("shared", "ranks"), [(True, [0, 0, 2, 2]), (False, [0, 1, 2, 3])])
def test_members_on_a_node_share_a_directory_and_each_directory_is_collected_once(yard, shared, ranks):
    yard.add_pool(nodes=2, slots=2, policy={"node_fill_type": FillType.PACK})
    yard.add_job(**RUN)
    yard.add_tasks("a", gang=gang_of(4, shared_directory=shared))
    assert [yard.process(f"a/{rank}").launch.private.rank for rank in range(4)] == ranks
    for rank in range(4):
        yard.finish(f"a/{rank}")
    collected = [order.launch.private.rank for order in yard.agent.uploads.values() if isinstance(order, Collect)]
    assert collected == sorted(set(ranks))
    yard.finish_uploads()
    assert results(yard, "a") == [(1, "succeeded", 0)]


def test_a_retry_runs_what_was_cancelled_and_what_never_ran(yard):
    yard.add_pool()
    yard.add_job(**RUN)
    yard.add_tasks(*"abcd")
    end(yard, "a")
    cancel(yard)
    assert yard.do(job_retry.retry_all, "job", JobRetry(), "") == (3, None)
    for _ in "bcd":
        end(yard, *yard.running)
    assert (yard.job.state, yard.job.task_counts.succeeded) == ("completed", 4)
    assert [yard.task(name).tries for name in "abcd"] == [1, 2, 1, 1]
    assert yard.do(job_retry.retry_all, "job", JobRetry(), "") == (0, None)
    assert yard.job.state == "completed"


def test_a_retry_of_one_task_runs_only_that_and_what_waits_for_it(yard):
    yard.add_pool()
    yard.add_job(uses_task_dependencies=True, **RUN)
    yard.add_tasks(*"abc")
    yard.add_tasks("child", depends_on=after("a"))
    yard.add_tasks("sum", depends_on=after(*"abc"))
    cancel(yard)
    with pytest.raises(BatchError, match="child waits for one that has not succeeded"):
        yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("child",)))

    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("a",)))
    for name in ("a", "child"):
        yard.restart()
        assert yard.running.keys() == {name}
        end(yard, name)
    assert (yard.job.state, yard.job.task_counts.active) == ("completed", 3)

    yard.do(job_retry.retry_tasks, "job", JobRetry(task_ids=("c",)))
    assert yard.running.keys() == {"c"}
    assert yard.do(job_retry.retry_all, "job", JobRetry(), "") == (1, None)
    for name in ("c", "b", "sum"):
        end(yard, name)
    assert (yard.job.state, yard.job.task_counts.succeeded) == ("completed", 5)


def test_secrets_reach_the_task_after_a_restart_and_are_no_part_of_the_job(yard):
    yard.add_pool(nodes=0)
    yard.add_job(secrets=JobSecrets(variables=(EnvironmentSetting(name="TOKEN", value="hush"),)), pool_id="late", **RUN)
    yard.add_tasks("a")
    yard.restart()
    yard.add_pool(pool_id="late")
    assert yard.process("a").launch.environment["TOKEN"] == "hush"
    assert "hush" not in repr(yard.view)


def test_an_own_pool_stays_for_the_files_of_preparation_and_release_but_runs_nothing(yard):
    pool = PoolTemplate(target_dedicated_nodes=1, start_task=StartTask(command_line="start"))
    own = PoolInfo(auto_pool_specification=AutoPool(pool_lifetime_option=PoolLifetime.JOB, pool=pool))
    yard.do(job_operations.add_job, JobSpec(id="job", pool_info=own, **PREPARED, **RUN))
    yard.add_tasks("a")
    for exit_code in (1, 0):
        yard.do(job_retry.retry_all, "job", JobRetry(), "")
        for name, code in [("startup", 0), ("jobpreparation", 0), ("a", exit_code), ("jobrelease", 0)]:
            end(yard, name, code)
            yard.wait(2 * SECOND)
        assert [node.state for node in yard.view.nodes.values()] == ["deallocated"]
        assert {"jobpreparation", "jobrelease"} <= yard.directories
    yard.wait(8 * DAY)
    assert (yard.view.pools, yard.job.state) == ({}, "completed")
