"""A machine takes part in a pool with mounts only if it sees the server's own folders."""

from tests.sdk15.builders import share_mount, task


def test_machines_share_a_named_folder_and_say_so_when_they_lack_one(cluster, scene):
    job = scene.job(scene.pool(nodes=2, mount_configuration=[share_mount("shared", "a")]))
    job.run(task("writer", "echo result > $AZ_BATCH_NODE_MOUNTS_DIR/shared/mounted"))
    assert (cluster.shared / "mounted").read_text() == "result\n"
    (cluster.shared / "mounted").unlink()

    pool = scene.pool(mount_configuration=[share_mount("data", "a")], until="unusable")
    (error,) = pool.node().errors
    assert (error.code, "do not see the server's" in error.message) == ("MountConfigurationError", True)
