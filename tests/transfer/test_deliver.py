import os

import pytest

from batchyard.model.protocol.transfers import Deliver
from batchyard.model.settings import StorageAccess
from batchyard.transfer import retries
from tests.transfer.builders import output, run, write_tree
from tests.transfer.sites import hang_up, status


@pytest.fixture
def deliver(tmp_path):
    write_tree(tmp_path, {"wd/a": b"1", "wd/b": b"", "stdout.txt": b"said"})
    return lambda storage, *rules: run(
        Deliver(storage=storage, task_directory=str(tmp_path), files=rules, environment={})
    )


def test_files_arrive_and_are_logged(deliver, account, unique_id, tmp_path):
    box, large = unique_id(), os.urandom(3_000_000)
    url = f"batchyard://{box}"
    (tmp_path / "wd/large").write_bytes(large)
    result = deliver(account.access, output("*", url, "out"), output("../stdout.txt", f"{url}/logs"), output("x*", url))
    assert (result.failure, result.files) == (None, 4)
    assert account.read(box) == {"out/a": b"1", "out/b": b"", "out/large": large, "logs/stdout.txt": b"said"}
    log = (tmp_path / "fileuploadout.txt").read_text()
    assert f"(3000000 bytes) to {url}/out/large" in log
    assert "No file matches 'x*'" in log
    assert (tmp_path / "fileuploaderr.txt").read_text() == ""


def test_one_failure_stops_no_other_file(deliver, account, unique_id, tmp_path):
    box = unique_id()
    url = f"batchyard://{box}"
    too_long = "x" * 256
    (tmp_path / "wd" / os.fsdecode(b"b\xff")).touch()
    result = deliver(
        account.access,
        output("a", url, too_long),
        output("b*", url),
        output("a", url, "../up"),
        output("../stdout.txt", url),
    )
    assert account.names(box) == ["b", "stdout.txt"]
    assert (result.files, result.failure.code) == (2, "FileUploadMiscError")
    details = {detail.name: detail.value for detail in result.failure.details}
    assert details == {"FilePath": str(tmp_path / "wd/a"), "FilePattern": "a", "FileDestination": f"{url}/{too_long}"}
    refused, encoding, climbing = (tmp_path / "fileuploaderr.txt").read_text().splitlines()
    assert ("No resource has this address" in refused, "UTF-8" in encoding, "'..'" in climbing) == (True, True, True)


def test_a_link_in_place_of_a_log_is_not_followed(deliver, tmp_path):
    (tmp_path / "fileuploadout.txt").symlink_to("stdout.txt")
    deliver(None, output("nothing", "batchyard://box"))
    assert (tmp_path / "stdout.txt").read_text() == "said"


def test_an_upload_to_blob_storage_is_repeated(deliver, site):
    site.serve("/account/box/a", hang_up, status(503), status(201))
    result = deliver(None, output("a", f"{site.url}/account/box?sig=hush"))
    assert (result.failure, result.files, len(site.requests)) == (None, 1, 3)


@pytest.mark.parametrize("reply", [hang_up, status(500), status(200, b"<html>"), status(307, Location="/b")])
def test_a_failed_upload_shows_no_signature(deliver, site, tmp_path, reply):
    site.serve("/account/box/a", reply)
    failure = deliver(None, output("a", f"{site.url}/account/box?sv=1&sig=hush")).failure
    assert failure.code == "FileUploadMiscError"
    assert "hush" not in repr(failure) + (tmp_path / "fileuploaderr.txt").read_text()


def test_a_broken_destination_does_not_get_every_try_for_every_file(deliver, site, tmp_path):
    names = [f"file{number}" for number in range(30)]
    write_tree(tmp_path / "wd", dict.fromkeys(names, b""))
    for name in names:
        site.serve(f"/batchyard/v1/storage/box/{name}", status(500))
    deliver(StorageAccess(endpoint=site.url, token="t"), output("file*", "batchyard://box"))
    assert len({request.path for request in site.requests}) == len(names)
    assert len(site.requests) <= len(names) + 4 * retries.TRIES


def test_a_task_whose_directory_is_gone_does_not_pass_for_one_without_files(tmp_path):
    rules = (output("*", "batchyard://box"),)
    result = run(Deliver(storage=None, task_directory=str(tmp_path / "gone"), files=rules, environment={}))
    assert result.failure.code == "FileUploadMiscError"
