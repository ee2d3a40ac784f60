import shlex
import sys
from datetime import timedelta

import pytest

from tests.sdk15.builders import manager, retries, task

CPU = timedelta(seconds=0.3)
MEMORY_GIB = 0.125
SCRIPT = f"""
import time
held = b"x" * {int(MEMORY_GIB * 2**30)}
while time.process_time() < {CPU.total_seconds()}:
    pass
"""
BURN = shlex.join([sys.executable, "-c", SCRIPT])
STATS = {"expand": ["stats"]}


def cpu(stats):
    return stats.user_cpu_time + stats.kernel_cpu_time


def test_the_cpu_time_and_memory_of_a_task_add_up_in_its_job_schedule_and_pool(batch, scene):
    pool = scene.pool()
    schedule = scene.schedule(pool, job_manager_task=manager(f"{BURN}; true", kill_job_on_completion=False))
    job = schedule.job(1)
    job.run(task("light", "exit 1", constraints=retries(2)))

    light, heavy = (each.task_statistics for each in batch.list_tasks(job.id, **STATS))
    of_job = batch.get_job(job.id, **STATS).job_statistics
    of_schedule = schedule.read(**STATS).job_schedule_statistics
    of_pool = batch.get_pool(pool.id, **STATS).pool_statistics

    # The kernel splits CPU time between user and system by sampling, and rounds both.
    assert cpu(heavy) >= CPU * 0.9 > cpu(light)
    assert heavy.wall_clock_time >= CPU * 0.9
    assert cpu(of_job).total_seconds() == pytest.approx((cpu(heavy) + cpu(light)).total_seconds(), abs=1e-4)
    for total in (of_job, of_schedule):
        assert (total.succeeded_tasks_count, total.failed_tasks_count, total.task_retries_count) == (1, 1, 2)
    assert cpu(of_schedule) == cpu(of_job)
    assert MEMORY_GIB <= of_pool.resource_statistics.peak_memory_gib < 2 * MEMORY_GIB
    assert of_pool.usage_statistics.dedicated_core_time >= heavy.wall_clock_time


def test_statistics_come_only_on_request_and_for_a_task_only_once_a_try_has_ended(batch, scene, gate):
    job = scene.job()
    job.add(task("held", gate.hold))
    assert batch.get_task(job.id, "held", **STATS).task_statistics is None

    gate.open()
    job.finished("held")

    selected = batch.get_task(job.id, "held", select=["stats"])
    assert (selected.id, selected.task_statistics.url) == (None, f"{job.task('held').url}/stats")
    assert (job.task("held").task_statistics, job.read().job_statistics) == (None, None)


def test_usage_metrics_count_the_slots_of_present_and_past_nodes(batch, scene):
    pool = scene.pool(nodes=2, slots=3, vm_size="Standard_D2_v3")
    since = pool.read().creation_time
    pool.resize(1).result()

    def core_hours():
        until = since + timedelta(days=1)
        rows = list(batch.list_pool_usage_metrics(start_time=since, end_time=until, filter=f"poolId eq '{pool.id}'"))
        assert {(row.pool_id, row.vm_size) for row in rows} == {(pool.id, "standard_d2_v3")}
        return sum(row.total_core_hours for row in rows)

    while_running = core_hours()
    pool.resize(0).result()

    core_time = batch.get_pool(pool.id, **STATS).pool_statistics.usage_statistics.dedicated_core_time
    assert 0 < while_running < core_hours() == pytest.approx(core_time / timedelta(hours=1), abs=1e-8)
