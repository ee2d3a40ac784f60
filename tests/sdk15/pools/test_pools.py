from datetime import timedelta

import pytest
from azure.batch import models
from azure.core import MatchConditions

from tests.sdk15.builders import QUICKLY, Pool, near, refused, start_task, task
from tests.support.processes import is_alive

IMAGE = models.BatchVmImageReference(publisher="canonical", offer="ubuntu-24_04-lts", sku="server")


def test_a_pool_reads_back_with_batchs_defaults(scene):
    machine = models.VirtualMachineConfiguration(image_reference=IMAGE, node_agent_sku_id="batch.node.ubuntu 24.04")
    pool = scene.pool(nodes=2, vm_size="STANDARD_D2_V3", virtual_machine_configuration=machine).read()

    assert (pool.state, pool.allocation_state, pool.vm_size) == ("active", "steady", "standard_d2_v3")
    assert (pool.target_dedicated_nodes, pool.current_dedicated_nodes) == (2, 2)
    assert (pool.target_low_priority_nodes, pool.current_low_priority_nodes) == (0, 0)
    assert (pool.task_slots_per_node, pool.task_scheduling_policy.node_fill_type) == (1, "spread")
    assert pool.resize_timeout == timedelta(minutes=15)
    assert pool.enable_auto_scale is False
    assert pool.resize_errors is None
    assert pool.virtual_machine_configuration.image_reference.version == "latest"


def test_a_pool_id_keeps_its_case_but_is_unique_without_it(batch, scene, unique_id):
    pool = scene.pool(nodes=0, id=f"Mixed-{unique_id()}")

    assert batch.get_pool(pool.id.upper()).id == pool.id
    assert batch.pool_exists(pool.id.lower())
    with refused(409, "PoolExists"):
        batch.create_pool(models.BatchPoolCreateOptions(id=pool.id.lower()))


def test_pools_are_listed_by_filter_across_pages(batch, scene, unique_id):
    prefix = unique_id()
    ids = [scene.pool(nodes=0, id=f"{prefix}-{number}").id for number in range(3)]
    scene.pool(nodes=0)

    assert [pool.id for pool in batch.list_pools(filter=f"startswith(id,'{prefix}-')", max_results=2)] == ids


def test_a_users_password_is_never_returned(scene):
    pool = scene.pool(nodes=0, user_accounts=[models.UserAccount(name="ada", password="hunter2")])

    assert [(user.name, user.password) for user in pool.read().user_accounts] == [("ada", None)]


def test_an_update_changes_only_the_fields_given(batch, scene):
    pool = scene.pool(nodes=0, start_task=start_task(), metadata=[models.BatchMetadataItem(name="old", value="1")])

    batch.update_pool(
        pool.id, models.BatchPoolUpdateOptions(metadata=[models.BatchMetadataItem(name="new", value="2")])
    )

    assert [item.name for item in pool.read().metadata] == ["new"]
    assert pool.read().start_task is not None


def test_replacing_properties_removes_a_start_task_that_is_left_out(batch, scene):
    pool = scene.pool(nodes=0, start_task=start_task())

    batch.replace_pool_properties(
        pool.id, models.BatchPoolReplaceOptions(application_package_references=[], metadata=[])
    )

    assert pool.read().start_task is None


def test_slots_change_only_while_the_pool_has_no_nodes(batch, scene):
    pool = scene.pool()
    more_slots = models.BatchPoolUpdateOptions(task_slots_per_node=4)

    with refused(409):
        batch.update_pool(pool.id, more_slots)
    pool.resize(0).result()
    batch.update_pool(pool.id, more_slots)

    assert pool.read().task_slots_per_node == 4


def test_an_update_with_a_stale_etag_is_refused(batch, scene):
    pool = scene.pool(nodes=0)
    unchanged = {"etag": pool.read().etag, "match_condition": MatchConditions.IfNotModified}

    batch.update_pool(pool.id, models.BatchPoolUpdateOptions(display_name="first"), **unchanged)
    with refused(412, "ConditionNotMet"):
        batch.update_pool(pool.id, models.BatchPoolUpdateOptions(display_name="second"), **unchanged)

    assert pool.read().display_name == "first"


def test_growing_a_pool_starts_the_tasks_that_waited(scene):
    pool = scene.pool(nodes=0)
    job = scene.job(pool)
    job.add(task("waits"))
    assert job.task("waits").state == "active"

    pool.resize(2).result()

    assert pool.read().current_dedicated_nodes == 2
    assert job.finished("waits").result == "success"


def test_shrinking_with_requeue_kills_the_task_and_runs_it_again_later(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    pool.resize(0, "requeue").result()

    assert (pool.nodes(), is_alive(pid), job.task("held").state) == ([], False, "active")
    gate.open()
    pool.resize(1).result()
    info = job.finished("held")
    assert (info.result, info.requeue_count, info.retry_count) == ("success", 1, 0)
    assert info.last_requeue_time is not None


def test_shrinking_with_terminate_fails_the_task(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    pool.resize(0, "terminate").result()

    assert job.finished("held").failure_info.code == "TaskEnded"
    assert (pool.nodes(), is_alive(pid)) == ([], False)


def test_shrinking_with_task_completion_lets_the_task_finish_and_places_nothing_new(scene, gate):
    pool = scene.pool(slots=2)
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    resizing = pool.resize(0, "taskcompletion")
    job.add(task("late"))

    assert (pool.read().allocation_state, pool.read().target_dedicated_nodes) == ("resizing", 0)
    assert pool.node().state == "leavingpool"
    with refused(409):
        pool.resize(3)
    gate.open()
    resizing.result()
    assert job.finished("held").result == "success"
    assert (pool.nodes(), job.task("late").state) == ([], "active")


def test_shrinking_with_retained_data_keeps_the_node_while_files_are_retained(batch, scene):
    pool = scene.pool()
    job = scene.job(pool)
    job.run(task("kept", "echo result"))

    resizing = pool.resize(0, "retaineddata")

    assert job.file("kept") == "result\n"
    assert pool.read().allocation_state == "resizing"
    batch.delete_task(job.id, "kept")
    resizing.result()
    assert pool.nodes() == []


def test_shrinking_drops_an_idle_node_before_a_busy_one(scene, gate):
    pool = scene.pool(nodes=3)
    busy = pool.nodes()[1]
    job = scene.job(pool)
    job.add(task("held", gate.hold, affinity_info=near(busy)))
    (pid,) = gate.reached()

    pool.resize(1).result()

    assert (pool.node_ids(), is_alive(pid)) == ([busy.id], True)


def test_stopping_a_resize_keeps_the_nodes_and_the_target_and_its_error_clears_on_the_next(batch, scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()
    resizing = pool.resize(0, "taskcompletion")

    batch.begin_stop_pool_resize(pool.id, **QUICKLY).result()

    resizing.result()
    stopped = pool.read()
    assert (stopped.target_dedicated_nodes, stopped.current_dedicated_nodes) == (0, 1)
    assert [error.code for error in stopped.resize_errors] == ["ResizeStopped"]
    gate.open()
    assert job.run(task("next")).result == "success"
    pool.resize(1).result()
    assert pool.read().resize_errors is None


def test_removing_a_node_lowers_the_target_and_moves_its_task(batch, scene, gate):
    pool = scene.pool(nodes=2)
    first, second = pool.node_ids()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    pool.remove(first).result()

    gate.reached(2)
    assert (pool.node_ids(), pool.read().target_dedicated_nodes) == ([second], 1)
    assert job.task("held").node_info.node_id == second
    with refused(404, "NodeNotFound"):
        batch.get_node(pool.id, first)


def test_removing_an_unknown_node_removes_none(batch, scene):
    pool = scene.pool()
    nodes = pool.node_ids()

    with refused(404, "NodeNotFound"):
        batch.begin_remove_nodes(pool.id, models.BatchNodeRemoveOptions(node_ids=[*nodes, "absent"]), **QUICKLY)

    assert (pool.node_ids(), pool.read().target_dedicated_nodes) == (nodes, 1)


def test_a_job_outlives_its_pool_and_goes_on_in_a_new_one_of_that_id(batch, scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    batch.begin_delete_pool(pool.id, **QUICKLY).result()

    with refused(404, "PoolNotFound"):
        pool.read()
    assert (is_alive(pid), job.read().state, job.task("held").state) == (False, "active", "active")
    gate.open()
    scene.pool(id=pool.id)
    assert job.finished("held").requeue_count == 1


def test_a_job_may_come_before_its_pool(batch, scene, unique_id):
    pool = Pool(batch, unique_id())
    job = scene.job(pool)
    job.add(task("early"))
    assert pool.id in job.why("early")["message"]

    scene.pool(id=pool.id)

    assert job.finished("early").result == "success"


@pytest.mark.parametrize(
    ("settings", "code", "field"),
    [
        ({"task_slots_per_node": 0}, "InvalidPropertyValue", "taskSlotsPerNode"),
        ({"target_dedicated_nodes": -1}, "InvalidPropertyValue", "targetDedicatedNodes"),
        ({"resize_timeout": timedelta(minutes=1)}, "InvalidPropertyValue", "resizeTimeout"),
        ({"auto_scale_formula": "$TargetDedicatedNodes=1"}, "InvalidPropertyValue", "autoScaleFormula"),
    ],
)
def test_a_bad_pool_is_refused_by_field_and_not_stored(batch, unique_id, settings, code, field):
    options = models.BatchPoolCreateOptions(id=unique_id(), **settings)

    with refused(400, code) as caught:
        batch.create_pool(options)

    assert field in caught.value.message
    with refused(404, "PoolNotFound"):
        batch.get_pool(options.id)


def test_stopping_a_resize_that_is_already_over_does_no_harm(batch, scene):
    pool = scene.pool()
    batch.begin_stop_pool_resize(pool.id, **QUICKLY).result()
    assert (pool.read().current_dedicated_nodes, pool.read().resize_errors) == (1, None)
