"""Containers as programs written for Docker on Azure's nodes describe them."""

import os
import subprocess

from azure.batch import models

from batchyard.agent.containers.volumes import keep_access
from tests.containers.test_containers import inside
from tests.sdk15.builders import container_mount, share_mount, task


def test_a_container_finds_a_mount_by_azure_s_path_by_its_own_volume_and_by_the_variable(scene):
    job = scene.job(scene.pool(mount_configuration=[share_mount("data", "volumes")]))
    assert job.run(task("host", "echo shared > $AZ_BATCH_NODE_MOUNTS_DIR/data/file")).exit_code == 0
    azures = "/mnt/batch/tasks/fsmounts"
    options = f"-v {azures}/data:{azures}/data:rw --volume={azures}:/all --mount type=bind,src={azures}/data,dst=/one"
    script = f"cat {azures}/data/file /all/data/file /one/file $AZ_BATCH_NODE_MOUNTS_DIR/data/file"
    assert job.run(task("own", script, **inside(options))).failure_info is None
    assert job.file("own") == "shared\n" * 4
    job.run(task("plain", f"cat {azures}/data/file", **inside()))
    assert job.file("plain") == "shared\n"


def test_a_missing_host_path_is_empty_and_is_made_only_if_it_can_be_written(scene, open_directory):
    pki, results = open_directory / "pki", open_directory / "results"
    job = scene.job()
    info = job.run(task("t", "ls /etc/pki /out", **inside(f"-v {pki}:/etc/pki:ro -v{results}:/out")))
    assert (info.failure_info, job.file("t")) == (None, "/etc/pki:\n\n/out:\n")
    assert (pki.exists(), results.is_dir()) == (False, True)


def test_an_admin_is_root_in_the_container(scene):
    admin = models.UserIdentity(auto_user=models.AutoUserSpecification(elevation_level="admin"))
    job = scene.job()
    job.run(task("t", "id -u", user_identity=admin, **inside()))
    assert job.file("t") == "0\n"


def test_a_server_that_is_not_root_can_remove_what_root_made(open_directory):
    (directory := open_directory / "task").mkdir()
    os.chown(directory, 65534, 65534)
    keep_access(str(directory), 65534)
    (directory / "made/by").mkdir(parents=True)
    (directory / "made/by/root").touch()
    subprocess.run(["rm", "-r", directory / "made"], user=65534, group=65534, extra_groups=[], check=True)
    assert list(directory.iterdir()) == []


def test_a_task_user_gets_no_way_into_the_account_s_storage(scene, server):
    pool = scene.pool(mount_configuration=[container_mount("data", server.account, "inputs")], until="unusable")
    assert "task user" in pool.node().errors[0].message
