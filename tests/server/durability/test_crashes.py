import os
import resource
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest
from azure.batch import models
from azure.core.exceptions import AzureError, HttpResponseError

from tests.support.processes import is_alive
from tests.support.sdk import batch_client
from tests.support.waiting import wait_for


def outcomes(workload):
    return {name: (info.exit_code, info.retry_count, info.requeue_count) for name, info in workload.finish().items()}


@pytest.mark.slow
def test_every_acknowledged_write_survives_a_kill_amid_writes(own_server):
    acknowledged = []

    def add_jobs_until_cut_off(writer):
        with batch_client(own_server, retry_total=0) as batch:
            for number in count():
                job = {"id": f"job-{writer}-{number}", "poolInfo": {"poolId": "absent"}}
                batch.create_job(models.BatchJobCreateOptions(job))
                acknowledged.append(job["id"])

    with ThreadPoolExecutor() as threads:
        writers = [threads.submit(add_jobs_until_cut_off, writer) for writer in range(3)]
        try:
            wait_for(lambda: len(acknowledged) >= 60)
        finally:
            own_server.kill()
    assert all(isinstance(writer.exception(), AzureError) for writer in writers)

    with batch_client(own_server.start()) as batch:
        assert {job.id for job in batch.list_jobs()} >= set(acknowledged)


@pytest.mark.slow
def test_tasks_run_on_through_a_kill_and_keep_their_exit_codes(own_server, workload):
    ends_unseen = workload.add_gated("ends-unseen", exit_code=3)
    outlasts = workload.add_gated("outlasts", exit_code=4)
    workload.add({"queued": "exit 5"})

    own_server.kill()
    workload.open_gate("ends-unseen")
    wait_for(lambda: not is_alive(ends_unseen))
    own_server.start()

    assert is_alive(outlasts)
    assert workload.batch.get_task("job", "outlasts").state == "running"
    workload.open_gate("outlasts")
    assert outcomes(workload) == {"ends-unseen": (3, 0, 0), "outlasts": (4, 0, 0), "queued": (5, 0, 0)}
    assert workload.runs() == {"ends-unseen": 1, "outlasts": 1, "queued": 1}


@pytest.mark.slow
def test_each_of_many_tasks_runs_once_through_repeated_kills(own_server, workload):
    exit_codes = {}
    for wave in range(5):
        codes = {f"t{wave}-{number}": number % 7 for number in range(60)}
        exit_codes |= codes
        # The gate holds a wave back until the test is ready, so that the kill falls in the middle of it.
        workload.add({name: f"{workload.gate(wave)}; exit {code}" for name, code in codes.items()})
        workload.open_gate(wave)
        wait_for(lambda under_way=60 * wave + 5: workload.runs().total() >= under_way)
        own_server.kill()
        own_server.start()

    assert outcomes(workload) == {name: (code, 0, 0) for name, code in exit_codes.items()}
    assert workload.runs() == dict.fromkeys(exit_codes, 1)
    assert workload.batch.get_job_task_counts("job").task_counts.completed == 300


@pytest.mark.slow
@pytest.mark.parametrize("with_the_server", [False, True], ids=["alone", "with the server"])
def test_a_dead_agents_task_is_killed_before_it_runs_again(own_server, workload, with_the_server):
    # The lock lasts as long as any process of the first run, so a second run that overlapped it would exit with 9.
    workload.add({"task": "exec 8> lock; flock -n 8 || exit 9; [ -e locked ] && exit 0; touch locked; sleep 600"})
    wait_for((workload.directory / "locked").exists)
    (first_run,) = workload.process_ids("task")
    agent = next(each.pid for each in psutil.Process(first_run).parents() if "batchyard.agent" in each.cmdline())

    if with_the_server:
        own_server.kill()
    os.kill(agent, signal.SIGKILL)
    if with_the_server:
        own_server.start()

    assert outcomes(workload) == {"task": (0, 0, 1)}
    assert workload.runs() == {"task": 2}
    assert not is_alive(first_run)


def test_commits_that_fail_lose_nothing_and_the_server_recovers(own_server, workload):
    task = workload.add_gated("task", exit_code=3)
    limits = resource.prlimit(own_server.pid, resource.RLIMIT_FSIZE)
    # No write may reach past a file's first few pages, so every commit fails as it appends to the database's log.
    resource.prlimit(own_server.pid, resource.RLIMIT_FSIZE, (4096, limits[1]))

    with pytest.raises(HttpResponseError, match="database failed") as refusal:
        workload.batch.create_task("job", models.BatchTaskCreateOptions(id="refused", command_line="true"))
    assert refusal.value.status_code == 503
    workload.open_gate("task")
    wait_for(lambda: not is_alive(task))
    assert workload.batch.get_task("job", "task").state == "running"

    resource.prlimit(own_server.pid, resource.RLIMIT_FSIZE, limits)
    workload.add({"later": "exit 0"})
    assert outcomes(workload) == {"task": (3, 0, 0), "later": (0, 0, 0)}
    assert workload.runs() == {"task": 1, "later": 1}
