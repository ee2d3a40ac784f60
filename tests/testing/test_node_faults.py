import pytest
from azure.batch import models

from tests.sdk15.builders import QUICKLY, Journal, gang, preparation, refused, release, start_task, task
from tests.support.processes import is_alive
from tests.support.waiting import wait_for


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


def spot_pool(scene, nodes=1, **settings):
    return scene.pool(0, target_low_priority_nodes=nodes, **settings)


def test_a_preempted_node_loses_its_task_and_files_and_comes_back(yard, batch, scene, journal):
    pool = spot_pool(scene, start_task=start_task(journal.note("start"), wait_for_success=True))
    job, node_id = scene.job(pool, job_preparation_task=preparation(journal.note("prepare"))), pool.node().id
    job.run(task("earlier"))
    job.add(task("long", f"{journal.note('$$')}; sleep 600"))
    pid = int(journal.wait(3)[2])

    yard.preempt_node(pool.id, node_id)

    requeued = job.task("long")
    assert not is_alive(pid)
    assert requeued.state == "active"
    assert (requeued.execution_info.requeue_count, requeued.execution_info.retry_count) == (1, 0)
    assert [node.id for node in batch.list_nodes(pool.id, filter="state eq 'preempted'")] == [node_id]
    (counts,) = batch.list_pool_node_counts(filter=f"poolId eq '{pool.id}'")
    assert (counts.low_priority.preempted, counts.low_priority.total) == (1, 1)
    assert (pool.read().current_low_priority_nodes, pool.read().allocation_state) == (1, "steady")
    assert "preempted" in job.why("long")["message"]
    with refused(409, "OperationNotValidOnNode"):
        batch.begin_reboot_node(pool.id, node_id, {"nodeRebootOption": "requeue"})

    yard.restore_node(pool.id, node_id)

    assert journal.wait(6)[3:5] == ["start", "prepare"]
    assert job.directory("earlier") not in pool.paths()


def test_a_job_ends_and_a_node_leaves_while_it_is_preempted(yard, scene):
    pool = spot_pool(scene)
    job = scene.job(pool, job_preparation_task=preparation(), job_release_task=release())
    job.run(task("quick"))
    yard.preempt_node(pool.id, pool.node().id)

    job.terminate().result()
    assert (job.read().state, pool.node().state) == ("completed", "preempted")
    pool.remove(pool.node().id).result()
    assert pool.nodes() == []


def test_a_formula_can_make_up_for_preempted_nodes(yard, scene):
    formula = "$TargetLowPriorityNodes = 2; $TargetDedicatedNodes = $PreemptedNodeCount;"
    pool = scene.pool(None, enable_auto_scale=True, auto_scale_formula=formula)
    yard.preempt_node(pool.id, pool.node_ids()[0])

    yard.advance(15 * 60)

    assert [(node.is_dedicated, node.state) for node in pool.nodes()] == [
        (False, "preempted"),
        (False, "idle"),
        (True, "idle"),
    ]


@pytest.mark.parametrize("control", ["preempt_node", "fail_node"])
def test_a_gang_that_loses_a_node_starts_again_on_the_others(yard, scene, journal, control):
    pool = spot_pool(scene, 3)
    job = scene.job(pool)
    job.add(gang("train", f"{journal.note('$BATCHYARD_ATTEMPT')}; sleep 600"))
    journal.wait(2)
    victim = job.members("train", "nodeId")[1]

    getattr(yard, control)(pool.id, victim)

    journal.wait(4)
    run = job.task("train").execution_info
    assert victim not in job.members("train", "nodeId")
    assert (run.requeue_count, run.retry_count) == (1, 0)


@pytest.mark.parametrize("remedy", ["reboot", "restore"])
def test_a_failed_node_is_unusable_until_it_restarts(yard, batch, scene, remedy):
    pool = scene.pool()
    job, node_id = scene.job(pool), pool.node().id
    job.run(task("earlier", "echo kept"))
    job.add(task("long", "sleep 600"))

    yard.fail_node(pool.id, node_id, code="MountConfigurationError", message="No share.")

    node = pool.node()
    assert node.state == "unusable"
    assert [(error.code, error.message) for error in node.errors] == [("MountConfigurationError", "No share.")]
    assert (job.task("long").state, job.task("long").execution_info.requeue_count) == ("active", 1)
    assert job.why("long")["code"] == "NodeUnusable"

    if remedy == "reboot":
        batch.begin_reboot_node(pool.id, node_id, {"nodeRebootOption": "requeue"}, **QUICKLY)
        wait_for(lambda: pool.node().state == "running")
    else:
        yard.restore_node(pool.id, node_id)
    assert (job.task("long").state, job.file("earlier")) == ("running", "kept\n")
    assert not pool.node().errors


def test_a_node_can_fail_while_its_start_task_runs(yard, batch, scene, unique_id):
    options = models.BatchPoolCreateOptions(
        id=unique_id(), target_dedicated_nodes=1, start_task=start_task("sleep 600", wait_for_success=True)
    )
    batch.create_pool(options)
    pool = scene.adopt(options.id)

    yard.fail_node(pool.id, pool.node().id)

    assert pool.node().state == "unusable"


def test_a_control_that_does_not_fit_says_why_and_changes_nothing(yard, scene):
    pool = scene.pool()
    node = pool.node()

    with pytest.raises(ValueError, match="Only a low-priority node"):
        yard.preempt_node(pool.id, node.id)
    with pytest.raises(ValueError, match="state is idle"):
        yard.restore_node(pool.id, node.id)
    with pytest.raises(ValueError, match="Node nowhere of pool"):
        yard.fail_node(pool.id, "nowhere")
    with pytest.raises(TypeError, match="ids of a pool and a node"):
        yard.fail_node(pool.id, node)
    assert pool.node().state == "idle"


def test_held_nodes_stay_starting_in_a_steady_pool_and_then_run_its_tasks(yard, scene, journal):
    with yard.hold_nodes():
        pool = scene.pool(2, until="starting", start_task=start_task(journal.note("start")))
        job = scene.job(pool)
        job.add(task("t"))
        yard.advance(3600)
        assert [node.state for node in pool.nodes()] == ["starting"] * 2
        assert (pool.read().allocation_state, pool.read().resize_errors) == ("steady", None)
        assert (job.task("t").state, journal.lines) == ("active", [])
    assert job.finished("t").result == "success"
    assert journal.wait(2) == ["start"] * 2


def test_a_hold_spares_other_pools_and_nodes_that_are_up_and_catches_a_reboot(yard, scene):
    pool = scene.pool()
    with yard.hold_nodes(pool.id.upper()):
        assert scene.pool().node().state == pool.node().state == "idle"
        pool.reboot()
        pool.wait_nodes("starting")
        with yard.hold_nodes():
            pass
        assert pool.node().state == "starting"
    assert pool.node().state == "idle"


def test_a_program_can_give_up_on_a_pool_whose_nodes_are_held(yard, batch, scene):
    with yard.hold_nodes():
        pool = scene.pool(2, until="starting")
        pool.resize(1).result()
        assert pool.node().state == "starting"
        batch.begin_delete_pool(pool.id, **QUICKLY).result()
        assert pool.id not in [each.id for each in batch.list_pools()]
