import pytest
from azure.batch import models

from tests.sdk15.builders import refused, start_task, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


def disable_scheduling(batch, pool, option):
    options = models.BatchNodeDisableSchedulingOptions(node_disable_scheduling_option=option)
    batch.disable_node_scheduling(pool.id, pool.node().id, options)


def test_a_new_node_is_idle_and_has_batchs_directories(scene):
    pool = scene.pool()
    node = pool.node()

    assert (node.scheduling_state, node.is_dedicated, node.affinity_id) == ("enabled", True, f"TVM:{node.id}")
    assert (node.total_tasks_run, node.running_tasks_count, node.recent_tasks) == (0, 0, None)
    assert pool.paths() == {"applications", "fsmounts", "shared", "startup", "volatile", "workitems"}


def test_a_node_counts_its_tasks_and_slots(scene, gate):
    pool = scene.pool(slots=4)
    job = scene.job(pool)
    job.run(task("good"))
    job.run(task("bad", "exit 1"))
    job.add(task("wide", gate.hold, required_slots=3))

    busy = pool.node()
    assert (busy.state, busy.running_tasks_count, busy.running_task_slots_count) == ("running", 1, 3)
    gate.open()
    job.finished("wide")
    idle = pool.node()
    assert (idle.state, idle.total_tasks_run, idle.total_tasks_succeeded) == ("idle", 3, 2)
    assert {recent.task_id for recent in idle.recent_tasks} == {"good", "bad", "wide"}


def test_node_counts_tell_states_and_kinds_apart(batch, scene, gate):
    pool = scene.pool(nodes=2, target_low_priority_nodes=1)
    scene.job(pool).add(task("held", gate.hold))

    (counts,) = batch.list_pool_node_counts(filter=f"poolId eq '{pool.id}'")

    assert (counts.dedicated.total, counts.dedicated.running, counts.dedicated.idle) == (2, 1, 1)
    assert (counts.low_priority.total, counts.low_priority.idle, counts.low_priority.unusable) == (1, 1, 0)
    assert len(list(batch.list_nodes(pool.id, filter="state eq 'idle'"))) == 2


def test_a_low_priority_node_runs_tasks_like_any_other(scene):
    job = scene.job(scene.pool(nodes=0, target_low_priority_nodes=1))

    job.run(task("spot", "echo $AZ_BATCH_NODE_IS_DEDICATED"))

    assert job.file("spot") == "false\n"


def test_tasks_wait_for_the_start_task_and_see_its_files(scene, gate):
    script = f"{gate.hold}; echo ready; echo tool > $AZ_BATCH_NODE_SHARED_DIR/tool"
    pool = scene.pool(start_task=start_task(script), until="waitingforstarttask")
    job = scene.job(pool)
    job.add(task("user", "cat $AZ_BATCH_NODE_SHARED_DIR/tool"))
    assert (job.task("user").state, pool.node().start_task_info.state) == ("active", "running")

    gate.open()

    job.finished("user")
    info = pool.node().start_task_info
    assert (info.state, info.exit_code, info.result) == ("completed", 0, "success")
    assert (job.file("user"), pool.file("startup/stdout.txt")) == ("tool\n", "ready\n")


def test_five_nodes_whose_start_task_takes_a_lock_on_the_machine_are_all_idle(scene, tmp_path):
    pool = scene.pool(5, start_task=start_task(f"flock --nonblock {tmp_path}/lock sleep 0.05"))
    assert [node.start_task_info.result for node in pool.nodes()] == ["success"] * 5


def test_a_start_task_that_runs_out_of_retries_keeps_tasks_off_its_node(scene, journal):
    failing = start_task(f"{journal.note('try')}; echo no mirror >&2; exit 3", max_task_retry_count=2)
    pool = scene.pool(start_task=failing, until="starttaskfailed")
    job = scene.job(pool)
    job.add(task("waits"))

    info = pool.node().start_task_info
    assert (info.exit_code, info.retry_count, info.failure_info.code) == (3, 2, "FailureExitCode")
    assert (journal.lines, job.task("waits").state) == (["try"] * 3, "active")
    assert job.why("waits")["stuck"]
    assert "no mirror" in job.why("waits")["stderrTail"]


def test_tasks_run_beside_a_start_task_that_is_not_waited_for_and_despite_its_failure(scene, gate):
    pool = scene.pool(start_task=start_task(f"{gate.hold}; exit 1", wait_for_success=False))
    job = scene.job(pool)

    assert job.run(task("beside")).result == "success"
    gate.open()
    wait_for(lambda: pool.node().start_task_info.result == "failure")
    assert job.run(task("later")).result == "success"


def test_a_changed_start_task_reaches_a_node_when_it_reboots(batch, scene):
    pool = scene.pool(start_task=start_task("exit 1"), until="starttaskfailed")

    batch.update_pool(pool.id, models.BatchPoolUpdateOptions(start_task=start_task("echo mended")))
    assert pool.node().state == "starttaskfailed"
    pool.reboot().result()

    pool.wait_nodes("idle")
    assert pool.file("startup/stdout.txt") == "mended\n"


def test_what_a_start_task_leaves_running_lives_until_the_node_restarts(scene, journal):
    pool = scene.pool(start_task=start_task(f"sleep 600 & {journal.note('$!')}"))
    daemon = int(journal.lines[0])
    scene.job(pool).run(task("any"))
    assert is_alive(daemon)

    pool.reboot().result()

    assert not is_alive(daemon)


@pytest.mark.parametrize(("restart", "keeps_files"), [("reboot", True), ("reimage", False)])
def test_a_restart_repeats_the_start_task_and_only_reimage_wipes_files(scene, journal, restart, keeps_files):
    pool = scene.pool(start_task=start_task(journal.note("started")))
    scene.job(pool).run(task("writer", "touch $AZ_BATCH_NODE_SHARED_DIR/mark"))
    first_boot = pool.node().last_boot_time

    getattr(pool, restart)().result()

    pool.wait_nodes("idle")
    assert journal.lines == ["started", "started"]
    assert pool.node().last_boot_time > first_boot
    assert ("shared/mark" in pool.paths()) is keeps_files


def test_a_reboot_requeues_the_running_task(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    pool.reboot().result()

    assert [is_alive(pid) for pid in gate.reached(2)] == [False, True]
    assert job.task("held").execution_info.requeue_count == 1


def test_a_reboot_can_wait_for_the_running_task(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    rebooting = pool.reboot("taskcompletion")

    assert pool.node().state == "rebooting"
    with refused(409, "NodeBeingRebooted"):
        pool.reimage()
    gate.open()
    rebooting.result()
    info = job.finished("held")
    assert (info.result, info.requeue_count) == ("success", 0)


def test_a_node_with_scheduling_disabled_goes_offline_and_takes_nothing_until_enabled(batch, scene, gate):
    pool = scene.pool(slots=2)
    job = scene.job(pool)
    job.add(task("held", gate.hold))

    disable_scheduling(batch, pool, "taskcompletion")
    job.add(task("late"))

    assert (pool.node().scheduling_state, pool.node().state) == ("disabled", "running")
    with refused(409, "NodeAlreadyInTargetSchedulingState"):
        disable_scheduling(batch, pool, "requeue")
    gate.open()
    pool.wait_nodes("offline")
    assert job.states() == {"held": "completed", "late": "active"}
    batch.enable_node_scheduling(pool.id, pool.node().id)
    assert job.finished("late").result == "success"


@pytest.mark.parametrize(("option", "state"), [("requeue", "active"), ("terminate", "completed")])
def test_disabling_scheduling_can_end_the_running_task(batch, scene, gate, option, state):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    disable_scheduling(batch, pool, option)

    pool.wait_nodes("offline")
    assert (job.task("held").state, is_alive(pid)) == (state, False)
