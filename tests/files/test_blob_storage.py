"""Resource files and output files against Azurite, by SAS."""

import os
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from batchyard.model.protocol.transfers import Deliver, Fetch
from batchyard.model.specs.files import ResourceFile
from batchyard.transfer import azure
from batchyard.transfer.web import Web
from tests.files.azurite import Blobs
from tests.files.builders import output, resource
from tests.sdk15.builders import details, task
from tests.transfer import builders

# More than two blocks.
LARGE = os.urandom(9_000_000)

# Stands in for a user who cannot read the Python installation, which only root could become.
SHUT_OUT = """
import os, sys
from batchyard.transfer.__main__ import main

def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(places):
        print("opened too late:", arguments[0], file=sys.stderr)

places = (sys.prefix, sys.base_prefix, os.path.dirname(sys.modules["batchyard"].__file__))
os.geteuid = lambda: -1
os.initgroups = os.setgid = lambda *_: None
os.setuid = lambda _: sys.addaudithook(refuse)
main()
"""


def test_files_come_in_and_go_out(scene, blobs):
    inputs = {"run.sh": b"#!/bin/sh\nmkdir out; cp -r in/data/* out; echo done", "data/large": LARGE}
    inputs |= {"data/deep/é +%?.txt": b"odd", "data/empty": b"", "other": b"left"}
    blobs.put(inputs)
    headers = {"Content-Type": "text/x-log", "x-ms-blob-content-language": "en", "x-ms-meta-run": "7"}
    files = [
        resource(http_url=blobs.url("run.sh", permission="r"), file_path="run.sh"),
        resource(storage_container_url=blobs.url(permission="rl"), blob_prefix="data/", file_path="in"),
    ]
    url = blobs.url(permission="w")
    outputs = [
        output("out/**/*", url, "results", headers=headers),
        output("../stdout.txt", url, "log", headers=headers),
    ]
    job = scene.job()
    info = job.run(task("t", "./run.sh && ls in", resource_files=files, output_files=outputs))
    assert (info.failure_info, info.exit_code) == (None, 0)
    results = {"results/large": LARGE, "results/deep/é +%?.txt": b"odd", "results/empty": b"", "log": b"done\ndata\n"}
    assert blobs.read() == inputs | results
    for name in ("log", "results/large"):
        blob = blobs.client.get_blob_client(name).get_blob_properties()
        settings = blob.content_settings
        assert (settings.content_type, settings.content_language, blob.metadata) == ("text/x-log", "en", {"run": "7"})
    assert len(job.file("t", "fileuploadout.txt").splitlines()) == 4


def test_what_cannot_be_fetched_fails_the_task_before_it_starts(scene, blobs, blob_service):
    blobs.put({"a": b"1"})
    gone = Blobs(blob_service)
    gone.client.delete_container()
    cases = {
        "BlobAccessDenied": resource(http_url=blobs.url("a", hours=-1), file_path="a"),
        "BlobNotFound": resource(http_url=blobs.url("b"), file_path="b"),
        "ResourceContainerAccessDenied": resource(storage_container_url=blobs.url(permission="r")),
        "ResourceContainerNotFound": resource(storage_container_url=gone.url()),
    }
    job = scene.job(scene.pool(slots=4))
    job.add(*(task(code, resource_files=[file]) for code, file in cases.items()))
    for code in cases:
        info = job.finished(code)
        assert (info.failure_info.code, info.failure_info.category, info.exit_code) == (code, "usererror", None)
        assert "sig=" not in str(info.as_dict())


def test_a_refused_upload_fails_the_task_and_spares_the_other_files(scene, blobs, blob_service):
    gone = Blobs(blob_service)
    gone.client.delete_container()
    refused = [blobs.url(permission="r"), blobs.url(hours=-1), gone.url()]
    outputs = [*(output("a", url, "refused") for url in refused), output("a", blobs.url(), "kept")]
    job = scene.job()
    info = job.run(task("t", "echo 1 > a", output_files=outputs))
    assert (info.result, info.exit_code, info.failure_info.code) == ("failure", 0, "FileUploadAccessDenied")
    assert details(info.failure_info)["FileDestination"] == f"{blobs.client.url}/refused"
    assert blobs.read() == {"kept": b"1\n"}
    log = job.file("t", "fileuploaderr.txt")
    codes = [line.partition(":")[0] for line in log.splitlines()]
    assert codes == ["FileUploadAccessDenied", "FileUploadAccessDenied", "FileUploadContainerNotFound"]
    for url in refused:
        (signature,) = parse_qs(urlsplit(url).query)["sig"]
        assert not any(form in log + str(info.as_dict()) for form in (signature, quote(signature)))


def test_tasks_that_upload_one_large_blob_at_once_all_succeed(scene, blobs):
    job = scene.job(scene.pool(slots=3))
    outputs = [output("out", blobs.url(), "same")]
    meet = "cd $AZ_BATCH_NODE_SHARED_DIR; touch {0}; until [ $(ls | wc -l) = 3 ]; do sleep 0.01; done"
    write = "yes {0} | head -c 9000000 > out; " + meet
    job.add(*(task(name, write.format(name), output_files=outputs) for name in "abc"))
    assert [job.finished(name).failure_info for name in "abc"] == [None] * 3
    assert blobs.read()["same"] in [f"{name}\n".encode() * 4_500_000 for name in "abc"]


@pytest.mark.parametrize("fits_one_request", [True, False])
def test_the_last_upload_wins_although_another_discarded_its_blocks(blobs, tmp_path, monkeypatch, fits_one_request):
    if not fits_one_request:
        monkeypatch.setattr(azure, "_MOST_IN_ONE_REQUEST", len(LARGE) - 1)
    rivals = [LARGE[::-1]]

    def upload(web, data):
        (path := tmp_path / data[:8].hex()).write_bytes(data)
        with path.open("rb") as file:
            container = azure.AzureContainer(web, blobs.url(permission="w"))
            container.upload("same", file.fileno(), len(data), {"content-type": "text/x-log"}, once=False)

    class Overtaken(Web):
        @contextmanager
        def request(self, method, address, *rest):
            if "comp=blocklist" in address and rivals:
                upload(Web(None), rivals.pop())
            with super().request(method, address, *rest) as reply:
                yield reply

    upload(Overtaken(None), LARGE)
    assert not rivals
    assert blobs.read() == {"same": LARGE}
    assert blobs.client.get_blob_client("same").get_blob_properties().content_settings.content_type == "text/x-log"


def test_a_listing_goes_on_from_page_to_page_and_marks_folders(blobs):
    blobs.put({"a b/1": b"", "a b/2&<": b"", "a b/é+": b"", "other": b""})
    blobs.client.upload_blob("a b/folder", b"", metadata={"hdi_isfolder": "true"})
    container = azure.AzureContainer(Web(None), blobs.url() + "&maxresults=2")
    assert list(container.names("a b/")) == ["a b/1", "a b/2&<", "a b/folder/", "a b/é+"]


def test_nothing_is_read_from_the_installation_once_the_user_has_changed(blobs, tmp_path, capfd):
    blobs.put({"large": LARGE, "é": b"1"})
    files = (ResourceFile(storage_container_url=blobs.url()),)
    rules = (builders.output("*", blobs.url(), "copy"), builders.output("*", blobs.url(hours=-1)))
    for transfer in (
        Fetch(storage=None, user="nobody", directory=str(tmp_path / "wd"), files=files),
        Deliver(storage=None, user="nobody", task_directory=str(tmp_path), files=rules, environment={}),
    ):
        with builders.started(transfer, program=("-c", SHUT_OUT)) as process:
            assert builders.result_of(process).files == 2
    assert capfd.readouterr().err == ""
