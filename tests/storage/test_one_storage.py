"""The Blob API, tasks' transfers and `batchyard storage` see the same blobs."""

import os

import pytest
from azure.storage.blob import BlobServiceClient

from batchyard.model.protocol.transfers import Deliver, Fetch
from batchyard.model.specs.files import ResourceFile
from tests.storage.test_commands import command  # noqa: F401
from tests.support.waiting import wait_for
from tests.transfer.builders import output, read_tree, run, write_tree


@pytest.fixture
def container(server, box):
    with BlobServiceClient.from_connection_string(server.storage_connection_string) as service:
        yield service.create_container(box)


def deliver(account, folder, *rules):
    write_tree(folder, {"wd/a": b"1"})
    return run(Deliver(storage=account.access, task_directory=str(folder), files=rules, environment={}))


def test_upload_headers_become_properties_and_metadata(account, container, box, tmp_path):
    headers = {"Content-Type": "text/csv", "x-ms-blob-cache-control": "no-cache", "x-ms-meta-run": "7", "Host": "x"}
    assert deliver(account, tmp_path, output("a", f"batchyard://{box}", headers=headers)).failure is None
    found = container.get_blob_client("a").get_blob_properties()
    settings = found.content_settings
    assert (settings.content_type, settings.cache_control, found.metadata) == ("text/csv", "no-cache", {"run": "7"})


@pytest.mark.parametrize("name", ["x-ms-meta-1st", "x-ms-meta-fine"])
def test_an_upload_header_that_no_blob_can_have_fails_by_name(account, box, tmp_path, name):
    headers = {name: "é" if name.endswith("fine") else "a"}
    assert name in deliver(account, tmp_path, output("a", f"batchyard://{box}", headers=headers)).failure.message


def test_the_markers_of_folders_are_not_fetched_as_files(account, container, box, command, tmp_path):  # noqa: F811
    container.upload_blob("in", b"", metadata={"hdi_isfolder": "true"})
    container.upload_blob("in/empty/", b"")
    container.upload_blob("in/a", b"1")
    (tmp_path / "task").mkdir()
    files = (ResourceFile(auto_storage_container_name=box),)
    assert run(Fetch(storage=account.access, directory=str(tmp_path / "task"), files=files)).failure is None
    command("storage", "get", f"{box}/in", "out")
    assert (read_tree(tmp_path / "task"), read_tree(tmp_path / "out")) == ({"in/a": b"1"}, {"a": b"1"})
    command("storage", "rm", "-r", f"{box}/in")
    assert list(container.list_blob_names()) == []


@pytest.mark.slow
def test_after_a_crash_a_server_has_what_it_acknowledged_and_clears_abandoned_blocks(own_server):
    blocks = own_server.data / "storage/details/box/blocks"
    with BlobServiceClient.from_connection_string(own_server.storage_connection_string) as service:
        container = service.create_container("box")
        etag = container.get_blob_client("a").upload_blob(b"1", metadata={"a": "b"})["etag"]
        container.get_blob_client("abandoned").stage_block("1", b"old")
        [abandoned] = blocks.iterdir()
        container.get_blob_client("resumed").stage_block("1", b"new")
    own_server.kill()
    os.utime(abandoned, (0, 0))
    with BlobServiceClient.from_connection_string(own_server.start().storage_connection_string) as service:
        wait_for(lambda: not abandoned.exists())
        found = service.get_blob_client("box", "a").get_blob_properties()
        assert (found.etag, found.metadata) == (etag, {"a": "b"})
        service.get_blob_client("box", "resumed").commit_block_list(["1"])
        assert service.get_blob_client("box", "resumed").download_blob().readall() == b"new"
