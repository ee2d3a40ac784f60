from datetime import UTC, datetime, timedelta

import pytest
from azure.batch import models

from tests.sdk15.builders import QUICKLY, own_route, preparation, refused, start_task, task
from tests.support.processes import is_alive

LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)


def upload_logs(batch, pool, container, **settings):
    options = {"container_url": f"batchyard://{container}", "start_time": LONG_AGO} | settings
    return batch.upload_node_logs(pool.id, pool.node().id, models.UploadBatchServiceLogsOptions(**options))


def test_a_deallocated_node_takes_nothing_until_it_is_started_and_keeps_its_files(batch, scene, journal):
    pool = scene.pool(start_task=start_task(journal.note("start")))
    job = scene.job(pool, job_preparation_task=preparation(journal.note("preparation")))
    job.run(task("before", "echo kept"))

    pool.deallocate().result()

    job.add(task("after"))
    (counts,) = batch.list_pool_node_counts(filter=f"poolId eq '{pool.id}'")
    assert (counts.dedicated.deallocated, counts.dedicated.total, job.task("after").state) == (1, 1, "active")
    assert len(list(batch.list_nodes(pool.id, filter="state eq 'deallocated'"))) == 1

    pool.start().result()

    assert (job.finished("after").result, job.file("before")) == ("success", "kept\n")
    assert journal.lines == ["start", "preparation"] * 2


@pytest.mark.parametrize("action", ["deallocate", "reimage"])
def test_a_running_task_is_requeued(scene, gate, action):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    (pid,) = gate.reached()

    getattr(pool, action)().result()

    assert not is_alive(pid)
    pool.resize(2).result()
    gate.open()
    info = job.finished("held")
    assert (info.result, info.requeue_count) == ("success", 1)


@pytest.mark.parametrize("action", ["deallocate", "reboot", "reimage"])
def test_a_running_task_can_be_terminated_instead(scene, gate, action):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold))
    gate.reached()

    getattr(pool, action)("terminate").result()

    info = job.finished("held")
    assert (info.failure_info.code, info.requeue_count) == ("TaskEnded", 0)


def test_deallocation_can_wait_for_the_running_task(scene, gate):
    pool = scene.pool()
    job = scene.job(pool)
    job.add(task("held", gate.hold), task("next"))
    gate.reached()

    poller = pool.deallocate("taskcompletion")
    assert pool.node().state == "deallocating"
    gate.open()
    poller.result()

    assert (pool.node().state, job.finished("held").result, job.task("next").state) == (
        "deallocated",
        "success",
        "active",
    )


def test_only_a_deallocated_node_can_be_started_and_it_cannot_be_rebooted(scene):
    pool = scene.pool()
    with refused(409, "OperationNotValidOnNode"):
        pool.start()

    pool.deallocate().result()

    with refused(409, "OperationNotValidOnNode"):
        pool.reboot()


def test_switching_scheduling_off_and_on_does_not_repeat_preparation(batch, scene, journal):
    pool = scene.pool()
    job = scene.job(pool, job_preparation_task=preparation(journal.note("preparation")))
    job.run(task("before"))

    batch.disable_node_scheduling(pool.id, pool.node().id, {"nodeDisableSchedulingOption": "requeue"})
    batch.enable_node_scheduling(pool.id, pool.node().id)

    assert (job.run(task("after")).result, journal.lines) == ("success", ["preparation"])


def test_each_kind_of_node_has_its_own_target(batch, scene):
    pool = scene.pool(nodes=1, target_low_priority_nodes=2)

    options = models.BatchPoolResizeOptions(target_dedicated_nodes=1, target_low_priority_nodes=1)
    batch.begin_resize_pool(pool.id, options, **QUICKLY).result()
    (spot,) = (node for node in pool.nodes() if not node.is_dedicated)
    pool.remove(spot.id).result()

    read = pool.read()
    assert (read.target_dedicated_nodes, read.current_dedicated_nodes) == (1, 1)
    assert (read.target_low_priority_nodes, read.current_low_priority_nodes) == (0, 0)


def test_logs_are_uploaded_to_the_accounts_storage(batch, scene, unique_id):
    pool, container = scene.pool(), unique_id()

    result = upload_logs(batch, pool, container)

    files = own_route(batch, f"storage/{container}")["value"]
    assert len(files) == result.number_of_files_uploaded > 0
    assert all(file["name"].startswith(f"{result.virtual_directory_name}/") and file["size"] for file in files)
    assert f"/{pool.id}/{pool.node().id}/" in result.virtual_directory_name


def test_logs_cannot_end_before_they_start(batch, scene):
    with refused(400, "InvalidPropertyValue"):
        upload_logs(batch, scene.pool(), "logs", end_time=LONG_AGO - timedelta(days=1))


def test_a_node_user_is_recorded_changed_and_deleted(batch, scene):
    pool = scene.pool()
    node, user = (pool.id, pool.node().id), models.BatchNodeUserCreateOptions(name="Ada L", password="secret")
    change = models.BatchNodeUserReplaceOptions(password="another")

    batch.create_node_user(*node, user)
    with refused(409, "NodeUserExists"):
        batch.create_node_user(*node, user)
    batch.replace_node_user(*node, user.name, change)
    batch.delete_node_user(*node, user.name)

    with refused(404, "NodeUserNotFound"):
        batch.replace_node_user(*node, user.name, change)


def test_remote_login_names_the_nodes_address(batch, scene):
    pool = scene.pool()

    login = batch.get_node_remote_login_settings(pool.id, pool.node().id)

    assert (login.remote_login_ip_address, login.remote_login_port) == (pool.node().ip_address, 22)


def test_a_node_shows_its_pools_image_and_extensions_without_their_secrets(batch, scene):
    extensions = [
        models.VMExtension(name=name, publisher="p", type="t", settings={"a": "1"}, protected_settings={"b": "2"})
        for name in ("Monitor", "vault")
    ]
    image = models.BatchVmImageReference(publisher="canonical", offer="ubuntu-24_04-lts", sku="server")
    machine = models.VirtualMachineConfiguration(image_reference=image, node_agent_sku_id="a", extensions=extensions)
    pool = scene.pool(virtual_machine_configuration=machine)
    node = (pool.id, pool.node().id)

    assert [each.vm_extension.name for each in batch.list_node_extensions(*node, max_results=1)] == ["Monitor", "vault"]
    one = batch.get_node_extension(*node, "monitor")
    assert (one.vm_extension.settings, one.vm_extension.protected_settings) == ({"a": "1"}, None)
    assert (one.instance_view.statuses[0].code, one.provisioning_state) == ("RecordedOnly", None)
    assert pool.node().virtual_machine_info.image_reference.offer == image.offer
    with refused(404, "ExtensionNotFound"):
        batch.get_node_extension(*node, "none")
