import gzip
import os
import stat
import threading

import pytest

from batchyard.model.protocol.transfers import Fetch
from batchyard.model.settings import StorageAccess
from batchyard.model.specs.files import ResourceFile
from batchyard.transfer import retries, web
from tests.transfer.builders import read_tree, run
from tests.transfer.sites import content, hang_up, once_set, status

DATA = os.urandom(100_000)
OTHER = os.urandom(100_000)


@pytest.fixture
def fetch(tmp_path):
    def fetch(storage=None, **resource):
        return run(Fetch(storage=storage, directory=str(tmp_path / "wd"), files=(ResourceFile(**resource),)))

    (tmp_path / "wd").mkdir()
    return fetch


@pytest.mark.parametrize(("asked", "mode"), [(None, 0o770), ("0644", 0o644), ("400", 0o400)])
def test_a_file_gets_its_path_and_mode(fetch, site, tmp_path, asked, mode):
    result = fetch(http_url=site.serve("/a", content(DATA)), file_path="in/deep/a.bin", file_mode=asked)
    assert (result.failure, result.files) == (None, 1)
    assert read_tree(tmp_path) == {"wd/in/deep/a.bin": DATA}
    assert stat.S_IMODE((tmp_path / "wd/in/deep/a.bin").stat().st_mode) == mode


def test_a_file_that_is_stored_compressed_stays_so(fetch, site, tmp_path):
    packed = gzip.compress(DATA)
    fetch(http_url=site.serve("/a", status(200, packed, Content_Encoding="gzip")), file_path="a.gz")
    assert read_tree(tmp_path) == {"wd/a.gz": packed}


def test_redirects_are_followed_and_see_no_token(fetch, site, tmp_path):
    site.serve("/b", content(DATA))
    storage = StorageAccess(endpoint=site.url, token="secret")
    fetch(storage, http_url=site.serve("/a", status(302, Location="/b")), file_path="a")
    assert read_tree(tmp_path) == {"wd/a": DATA}
    assert site.headers("Authorization") == [None, None]


@pytest.mark.parametrize(
    ("replies", "ranges", "expected"),
    [
        ([status(503), status(429), hang_up, status(500), content(DATA)], [None] * 5, DATA),
        ([content(DATA, cut_after=40_000)], [None, "bytes=40000-", "bytes=80000-"], DATA),
        ([content(DATA, cut_after=10), content(DATA, ranges=False)], [None, "bytes=10-"], DATA),
        ([content(DATA, cut_after=10), status(416), content(DATA)], [None, "bytes=10-", None], DATA),
        ([content(DATA, cut_after=10, tagged=False), content(OTHER)], [None, None], OTHER),
        ([content(DATA, cut_after=10), content(OTHER)], [None, "bytes=10-", None], OTHER),
    ],
    ids=["errors", "resumed", "range ignored", "range refused", "no version", "changed meanwhile"],
)
def test_a_flaky_server_still_gives_the_right_file(fetch, site, tmp_path, replies, ranges, expected):
    assert fetch(http_url=site.serve("/a", *replies), file_path="a").failure is None
    assert read_tree(tmp_path) == {"wd/a": expected}
    assert site.headers("Range") == ranges


def test_tries_that_make_progress_are_not_counted(fetch, site, tmp_path):
    fetch(http_url=site.serve("/a", content(DATA, cut_after=len(DATA) // (2 * retries.TRIES))), file_path="a")
    assert read_tree(tmp_path) == {"wd/a": DATA}


@pytest.mark.parametrize(
    ("reply", "code", "category", "requests"),
    [
        (status(404), "BlobNotFound", "usererror", 1),
        (status(403), "BlobAccessDenied", "usererror", 1),
        (status(400), "BlobDownloadMiscError", "servererror", 1),
        (status(503), "BlobDownloadMiscError", "servererror", retries.TRIES),
        (content(DATA, cut_after=5, ranges=False), "BlobDownloadMiscError", "servererror", retries.TRIES),
        (status(302, Location="/a?sig=hush"), "BlobDownloadMiscError", "servererror", 20),
        (status(302, Location="ftp://127.0.0.1/a?sig=hush"), "BlobDownloadMiscError", "servererror", 1),
    ],
)
def test_a_failure_names_the_file_and_no_secret(fetch, site, tmp_path, reply, code, category, requests):
    url = site.serve("/a", reply)
    failure = fetch(http_url=url.replace("//", "//me:hush@") + "?sv=1&sig=hush", file_path="input.txt").failure
    assert (failure.code, failure.category, len(site.requests)) == (code, category, requests)
    assert "input.txt" in failure.message
    assert url in failure.message
    assert "hush" not in repr(failure)
    assert read_tree(tmp_path) == {}


def test_a_silent_server_times_out(fetch, site, monkeypatch):
    monkeypatch.setattr(web, "SILENCE_SECONDS", 0.01)
    over = threading.Event()
    failure = fetch(http_url=site.serve("/a", once_set(over, hang_up)), file_path="a").failure
    over.set()
    assert failure.code == "BlobDownloadTimedOut"


def test_loopback_goes_through_no_proxy(fetch, site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url)
    monkeypatch.setenv("no_proxy", "")
    fetch(http_url=site.serve("/a", content(DATA)), file_path="a")
    # A proxy would be asked for the whole URL.
    assert [request.path for request in site.requests] == ["/a"]


def test_links_in_the_directory_lead_nothing_out(fetch, site, tmp_path):
    (tmp_path / "outside").write_bytes(b"kept")
    (tmp_path / "wd/file").symlink_to(tmp_path / "outside")
    (tmp_path / "wd/folder").symlink_to(tmp_path)
    url = site.serve("/a", content(DATA))
    assert fetch(http_url=url, file_path="folder/outside").failure.code == "ResourceDirectoryCreateFailed"
    assert fetch(http_url=url, file_path="file").failure is None
    assert (tmp_path / "outside").read_bytes() == b"kept"


def test_a_folder_in_the_way_is_reported(fetch, site, tmp_path):
    (tmp_path / "wd/a").mkdir()
    assert fetch(http_url=site.serve("/a", content(DATA)), file_path="a").failure.code == "ResourceFileCreateFailed"


def test_a_blob_name_cannot_climb(fetch, site, tmp_path):
    site.serve("/batchyard/v1/storage/box", status(200, b'{"value": [{"name": "a/../../escaped"}]}'))
    failure = fetch(StorageAccess(endpoint=site.url, token="t"), auto_storage_container_name="box").failure
    assert (failure.code, failure.category) == ("ResourceFileCreateFailed", "usererror")
    assert (read_tree(tmp_path), len(site.requests)) == ({}, 1)


def test_a_container_is_followed_through_its_pages(fetch, site, tmp_path):
    first = b'{"value": [{"name": "a"}], "odata.nextLink": "http://127.0.0.1:1/box?$skiptoken=YQ"}'
    site.serve("/batchyard/v1/storage/box", status(200, first), status(200, b'{"value": [{"name": "b"}]}'))
    for name in "ab":
        site.serve(f"/batchyard/v1/storage/box/{name}", content(name.encode()))
    assert fetch(StorageAccess(endpoint=site.url, token="t"), auto_storage_container_name="box").files == 2
    assert read_tree(tmp_path) == {"wd/a": b"a", "wd/b": b"b"}
    assert "/batchyard/v1/storage/box?$skiptoken=YQ" in [request.path for request in site.requests]


def test_own_storage_is_tried_for_as_long_as_it_is_away(fetch, site, tmp_path, monkeypatch):
    monkeypatch.setattr(retries, "TRIES", 2)
    site.serve("/batchyard/v1/storage/box/a", *[hang_up, status(503)] * 4, content(DATA))
    fetch(StorageAccess(endpoint=site.url, token="t"), http_url="batchyard://box/a", file_path="a")
    assert read_tree(tmp_path) == {"wd/a": DATA}


@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ({"auto_storage_container_name": "{}"}, {"in/a b": b"1", "in/é%2F?#+": b"2", "index": b"3", "z": b""}),
        ({"auto_storage_container_name": "{}", "blob_prefix": "in/a", "file_path": "to"}, {"to/in/a b": b"1"}),
        ({"auto_storage_container_name": "{}", "blob_prefix": "none"}, {}),
        ({"storage_container_url": "batchyard://{}/in"}, {"a b": b"1", "é%2F?#+": b"2"}),
        ({"http_url": "batchyard://{}/in/a%20b", "file_path": "one"}, {"one": b"1"}),
    ],
)
def test_own_storage(fetch, account, unique_id, tmp_path, resource, expected):
    box = unique_id()
    account.put(box, {"in/a b": b"1", "in/é%2F?#+": b"2", "index": b"3", "z": b""})
    result = fetch(account.access, **{name: value.format(box.upper()) for name, value in resource.items()})
    assert (result.failure, read_tree(tmp_path / "wd")) == (None, expected)


def test_what_own_storage_lacks(fetch, account):
    assert fetch(account.access, auto_storage_container_name="nothing").failure.code == "ResourceContainerNotFound"
    assert fetch(account.access, http_url="batchyard://nothing/a", file_path="a").failure.code == "BlobNotFound"
