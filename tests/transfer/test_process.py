"""The transfer as a real process."""

import os
import pwd
import resource
import ssl
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import trustme

from batchyard.model.protocol.transfers import Fetch, Unpack
from batchyard.model.records import Package
from batchyard.model.settings import StorageAccess
from batchyard.model.specs.files import ResourceFile
from tests.support.waiting import wait_for
from tests.transfer.builders import entry, package_of, read_tree, result_of, run, started, tell, zipped
from tests.transfer.sites import Site, content, hang_up, once_set, status

ZIP = zipped(entry("bin/tool", b"#!/bin/sh"), entry("data", os.urandom(1000)))
PACKAGE = package_of(ZIP)
PACKAGE_PATH = f"/batchyard/v1/packages/{PACKAGE.digest}"


def unpacking(site, root, package=PACKAGE):
    return Unpack(storage=StorageAccess(endpoint=site.url, token="t"), node_root=str(root), packages=(package,))


def fetching(url, directory, storage=None, **options):
    files = (ResourceFile(http_url=url, file_path="a"),)
    return Fetch(storage=storage, directory=str(directory), files=files, **options)


def finish(transfer, **options):
    with started(transfer, **options) as process:
        return result_of(process)


def waits_for_a_lock(process):
    return any("->" in line and f" {process.pid} " in line for line in Path("/proc/locks").read_text().splitlines())


def test_one_copy_however_many_ask_and_even_if_the_first_is_killed(site, tmp_path):
    go = threading.Event()
    site.serve(PACKAGE_PATH, once_set(go, content(ZIP)))
    with ExitStack() as stack:
        first = stack.enter_context(started(unpacking(site, tmp_path)))
        wait_for(lambda: site.requests)
        others = [stack.enter_context(started(unpacking(site, tmp_path))) for _ in range(2)]
        wait_for(lambda: all(map(waits_for_a_lock, others)))
        assert not (tmp_path / PACKAGE.directory).exists()
        first.kill()
        go.set()
        results = [result_of(process) for process in others]
    assert sorted((result.files, result.failure) for result in results) == [(0, None), (1, None)]
    assert len(site.requests) == 2
    assert list((tmp_path / "applications").iterdir()) == [tmp_path / PACKAGE.directory]
    assert set(read_tree(tmp_path / PACKAGE.directory)) == {"bin/tool", "data"}


@pytest.mark.parametrize(
    ("package", "reply", "words"),
    [
        (PACKAGE, content(zipped(entry("other"))), "SHA-256"),
        (PACKAGE, status(404, b'{"message": {"value": "It is gone."}}'), "It is gone"),
        (Package(application_id="Tool", variable="T", problem="It has no default."), None, "It has no default."),
    ],
)
def test_a_package_that_cannot_be_had(site, tmp_path, package, reply, words):
    site.serve(PACKAGE_PATH, reply)
    failure = finish(unpacking(site, tmp_path, package)).failure
    assert (failure.code, failure.category) == ("ApplicationPackageError", "usererror")
    assert "Tool" in failure.message
    assert words in failure.message
    assert not any(path.is_dir() for path in tmp_path.glob("applications/*"))


def test_it_follows_a_server_that_has_moved_and_trusts_its_certificate(site, tmp_path):
    certificate, tls = trustme.CA().issue_cert("another.name.test"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(tls)
    site.serve("/batchyard/v1/storage/box/a", hang_up)
    transfer = fetching("batchyard://box/a", tmp_path, StorageAccess(endpoint=site.url, token="old"))
    with Site(tls) as moved, started(transfer) as process:
        url = moved.serve("/batchyard/v1/storage/box/a", content(b"found"))
        wait_for(lambda: site.requests)
        pem = certificate.cert_chain_pems[0].bytes().decode()
        tell(process, StorageAccess(endpoint=moved.url, token="new", certificate=pem))
        assert result_of(process).failure is None
        assert "CERTIFICATE_VERIFY_FAILED" in run(fetching(url, tmp_path)).failure.message
    assert (read_tree(tmp_path), moved.headers("Authorization")) == ({"a": b"found"}, ["Bearer new"])


def test_a_write_that_fails_leaves_nothing(site, tmp_path):
    go = threading.Event()
    with started(fetching(site.serve("/a", once_set(go, content(bytes(2_000_000)))), tmp_path)) as process:
        wait_for(lambda: site.requests)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        go.set()
        assert result_of(process).failure.code == "ResourceFileWriteFailed"
    assert read_tree(tmp_path) == {}


def test_a_plain_download_imports_nothing_heavy(site, tmp_path, capfd):
    finish(fetching(site.serve("/a", content(b"")), tmp_path), environment={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in capfd.readouterr().err.splitlines()}
    assert imported & {"httpx", "azure", "rich", "starlette", "tenacity"} == {"httpx"}


def test_an_unknown_user_is_named(tmp_path):
    assert "'no-such-user'" in run(fetching("batchyard://a/b", tmp_path, user="no-such-user")).failure.message


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_files_are_written_as_the_user(site, tmp_path):
    url, nobody = site.serve("/a", content(b"1")), pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, nobody.pw_uid, -1)
        assert finish(fetching(url, directory, user="nobody")).failure is None
        written = Path(directory, "a").stat()
    assert (written.st_uid, written.st_gid) == (nobody.pw_uid, nobody.pw_gid)
    assert "Permission denied" in finish(fetching(url, tmp_path, user="nobody")).failure.message
