"""Stored files and mounts for users who are tied to real Unix accounts."""

import pytest

from tests.api.raw import Api
from tests.files.builders import output, resource
from tests.sdk15.builders import Scene, container_mount, share_mount, task
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess

FILES = "/batchyard/v1/storage"


@pytest.fixture(scope="module")
def ada(open_directory):
    with ServerProcess(open_directory / "stored") as server:
        user = server.add_user("ada", unixUser="nobody")
        assert Api(user).request("PUT", f"{FILES}/box/a", b"stored").status == 201
        yield user


@pytest.fixture
def scene(ada, unique_id):
    with batch_client(ada) as batch:
        yield Scene(batch, unique_id)


def test_a_task_gets_and_delivers_files_but_cannot_open_them_where_they_are_stored(ada, scene):
    stored = ada.data / "storage/containers/box/a"
    assert stored.read_text() == "stored"
    files = {
        "resource_files": [resource(auto_storage_container_name="box")],
        "output_files": [output("b", "batchyard://made")],
    }
    job = scene.job()
    assert job.run(task("t", f"(stat -c %U a; cat a) > b; ! cat {stored}", **files)).result == "success", job.why("t")
    assert Api(ada).get(f"{FILES}/made/b").content == b"nobody\nstored"


def test_a_pools_stand_in_is_the_accounts_alone(ada, scene):
    job = scene.job(scene.pool(mount_configuration=[share_mount("share", "common")]))
    job.run(task("t", "cd $AZ_BATCH_NODE_MOUNTS_DIR/share && touch made && stat -c '%U %a' ."))
    assert job.file("t") == "nobody 700\n"


def test_a_container_cannot_be_mounted(ada, scene):
    pool = scene.pool(mount_configuration=[container_mount("data", ada.account, "box")], until="unusable")
    assert "may not enter the account's storage" in pool.node().errors[0].message
