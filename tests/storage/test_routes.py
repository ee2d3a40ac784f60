import hashlib
import os
import resource
from contextlib import contextmanager

import httpx
import pytest

from batchyard.client.errors import RefusedError
from batchyard.model.blobs import APPLICATIONS_ROUTE, PACKAGES_ROUTE, STORAGE_ROUTE, blob_route
from tests.support.waiting import wait_for
from tests.transfer.builders import Account, entry, zipped

MEGABYTE = os.urandom(1024 * 1024)


class GaveUpError(Exception):
    pass


@contextmanager
def refused(code):
    with pytest.raises(RefusedError) as caught:
        yield
    assert caught.value.code == code


def unfinished(server):
    return list((server.data / "storage/incoming").glob("*"))


def test_a_container_lives_from_its_first_file_until_it_is_deleted(account, box):
    files = {"a b/é?#%2F+.txt": MEGABYTE * 3, "Empty": b"", "empty": b"1", "new\nline": b"2"}
    account.put(box.upper(), files)
    assert account.read(box) == files
    assert {"name": box} in account.client.items(STORAGE_ROUTE)
    for name in files:
        with refused("BlobNotFound"):
            account.get(box, "a b")
        account.client.request("DELETE", blob_route(box, name))
    assert account.names(box) == []
    account.client.request("DELETE", f"{STORAGE_ROUTE}/{box}")
    with refused("ContainerNotFound"):
        account.names(box)


def test_pages_keep_their_prefix(account, box):
    account.put(box, dict.fromkeys(["a", "b +/1", "b +/2", "b +3", "c"], b"four"))
    pages = list(account.client.pages(f"{STORAGE_ROUTE}/{box}", {"prefix": "b +", "maxresults": "2"}))
    assert [[(blob["name"], blob["size"]) for blob in page] for page in pages] == [
        [("b +/1", 4), ("b +/2", 4)],
        [("b +3", 4)],
    ]


def test_ranges(account, box):
    account.put(box, {"a": b"0123456789"})
    part = account.get(box, "a", Range="bytes=2-4")
    assert (part.status_code, part.content, part.headers["Content-Range"]) == (206, b"234", "bytes 2-4/10")
    resume = {"Range": "bytes=7-", "If-Range": part.headers["ETag"]}
    assert account.get(box, "a", **resume).content == b"789"
    assert account.get(box, "a", Range="bytes=-2").content == b"89"
    with refused("InvalidRange"):
        account.get(box, "a", Range="bytes=10-")
    account.put(box, {"a": b"abcdefghij"})
    assert account.get(box, "a", **resume).content == b"abcdefghij"


@pytest.mark.parametrize("name", ["../other/a", "../../../key", "/a", "a//b", "a/", ".", "a\0", "x" * 256, "x/" * 600])
def test_a_name_cannot_leave_its_container(account, box, name):
    account.put(box, {"a": b""})
    for method in ("GET", "PUT", "DELETE"):
        with refused("InvalidUri"):
            account.client.request(method, blob_route("batchyard-outputs", name))
        # The Blob API can give a user's blob such a name.
        with refused("InvalidUri" if method == "PUT" or "\0" in name or len(name) > 1024 else "BlobNotFound"):
            account.client.request(method, blob_route(box, name))


def test_nor_can_a_container_leave_the_storage(account):
    with refused("InvalidUri"):
        account.names("%2E%2E")


def test_a_file_and_a_folder_can_share_a_name(account, box):
    files = {name: name.encode() for name in ("folder/file", "folder", "folder/file/below", "folder/file/far/below")}
    account.put(box, files)
    assert account.read(box) == files


def test_a_broken_upload_leaves_the_old_file_and_nothing_else(server, account, box):
    def breaks():
        yield MEGABYTE * 2
        wait_for(lambda: any(path.stat().st_size for path in unfinished(server)))
        raise GaveUpError

    account.put(box, {"a": b"old"})
    wait_for(lambda: not unfinished(server))
    with pytest.raises((InterruptedError, Exception), match=r"^$|no server answers"):
        account.client.upload(blob_route(box, "a"), breaks(), 3 * len(MEGABYTE))
    wait_for(lambda: not unfinished(server))
    assert account.read(box) == {"a": b"old"}


def test_a_file_that_is_replaced_while_it_is_read_arrives_as_it_was(server, account, box):
    account.put(box, {"a": MEGABYTE * 24})
    headers = {"Authorization": f"Bearer {account.access.token}"}
    with httpx.stream("GET", server.endpoint + blob_route(box, "a"), headers=headers, trust_env=False) as reply:
        account.put(box, {"a": b"new"})
        assert reply.read() == MEGABYTE * 24


@pytest.mark.slow
def test_no_room_and_then_a_crash_lose_nothing(own_server):
    resource.prlimit(own_server.pid, resource.RLIMIT_FSIZE, (4_000_000, resource.RLIM_INFINITY))
    with Account(own_server) as account:
        with refused("StorageFull"):
            account.put("box", {"large": MEGABYTE * 30})
        assert unfinished(own_server) == []
        account.put("box", {"small": b"1"})
    own_server.kill()
    with Account(own_server.start()) as account:
        assert account.read("box") == {"small": b"1"}


def test_a_package_is_kept_for_as_long_as_a_version_uses_it(account, unique_id):
    name, first, second = unique_id(), zipped(entry("a", os.urandom(9))), zipped(entry("a", os.urandom(9)))

    def stored(data):
        return account.client.request("GET", f"{PACKAGES_ROUTE}/{hashlib.sha256(data).hexdigest()}").content

    account.add_package(name, "1", first)
    account.add_package(name, "2", first)
    account.client.request("DELETE", f"{APPLICATIONS_ROUTE}/{name}/versions/1")
    assert stored(first) == first
    account.add_package(name, "2", second)
    with refused("ApplicationNotFound"):
        stored(first)
    assert stored(second) == second
    account.client.request("DELETE", f"{APPLICATIONS_ROUTE}/{name}")
    with refused("ApplicationNotFound"):
        stored(second)


@pytest.mark.parametrize("data", [b"", b"no zip", zipped(entry("../out"))], ids=["empty", "text", "climbing"])
def test_a_bad_package_is_refused(server, account, unique_id, data):
    name = unique_id()
    with refused("InvalidRequestBody"):
        account.add_package(name, "1", data)
    assert name not in [each["id"] for each in account.client.items(APPLICATIONS_ROUTE)]
    assert unfinished(server) == []
