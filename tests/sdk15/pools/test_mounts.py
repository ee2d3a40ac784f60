import pytest
from azure.batch import models

from tests.sdk15.builders import container_mount, share_mount, start_task, task
from tests.support.waiting import wait_for

DATA = "$AZ_BATCH_NODE_MOUNTS_DIR/data"


def test_all_nodes_see_one_stand_in_which_outlasts_a_reimage_and_the_pool(scene, batch, unique_id):
    share = unique_id()
    writes = start_task(f"touch {DATA}/$AZ_BATCH_NODE_ID")
    pool = scene.pool(2, mount_configuration=[share_mount("data", share)], start_task=writes)
    names = "".join(f"{node.id}\n" for node in pool.nodes())
    batch.begin_delete_pool(pool.id, polling_interval=0.01).result()

    later = scene.pool(mount_configuration=[share_mount("deep/er", share), share_mount("data", unique_id())])
    later.reimage().result()
    job = scene.job(later)
    job.run(task("reader", f"ls $AZ_BATCH_NODE_MOUNTS_DIR/deep/er/; ls {DATA}/"))
    assert job.file("reader") == names


def test_a_mount_with_the_option_ro_cannot_be_written(scene, unique_id):
    share, other = unique_id(), unique_id()
    writer = scene.job(scene.pool(mount_configuration=[share_mount("data", share)]))
    writer.run(task("writer", f"echo kept > {DATA}/file"))
    mounts = [share_mount("data", share), share_mount("out", other)]
    mounts[0].azure_file_share_configuration.mount_options = "-o vers=3.0,ro"
    mounts[1].azure_file_share_configuration.mount_options = "-o ro,rw"
    job = scene.job(scene.pool(mount_configuration=mounts))
    script = (
        f"rm -f {DATA}/file; touch {DATA}/new $AZ_BATCH_NODE_MOUNTS_DIR/out/new; cd {DATA}/..; cat data/*; ls */new"
    )
    job.run(task("reader", script))
    assert job.file("reader") == "kept\nout/new\n"
    assert writer.run(task("again", f"rm {DATA}/file")).result == "success"


def test_a_mount_of_the_account_s_container_shows_its_files(scene, server, unique_id):
    container = unique_id()
    job = scene.job(scene.pool(mount_configuration=[container_mount("data", server.account, container)]))
    assert job.run(task("writer", f"echo result > {DATA}/out")).result == "success"
    assert (server.data / "storage/containers" / container.lower() / "out").read_text() == "result\n"


@pytest.mark.parametrize(
    ("mounts", "words"),
    [
        ([container_mount("data", "batchyard", "Batchyard-Outputs")], "its container is refused"),
        ([container_mount("data", "batchyard", "../packages")], "its container is refused"),
        ([share_mount("../shared", "a")], "is no path below"),
        ([share_mount("a", "a"), share_mount("a/b", "b")], "a second mount"),
        ([models.MountConfiguration()], "exactly one of"),
        ([share_mount(f"m{number}", "a") for number in range(11)], "at most 10"),
    ],
    ids=["own container", "no container", "outside", "nested", "no kind", "too many"],
)
def test_a_node_whose_mount_cannot_be_says_so_and_takes_no_task(scene, mounts, words):
    pool = scene.pool(mount_configuration=mounts, until="unusable")
    job = scene.job(pool)
    job.add(task("waits"))
    (error,) = pool.node().errors
    assert (error.code, words in error.message) == ("MountConfigurationError", True), error.message
    assert wait_for(lambda: job.why("waits")["stuck"])
