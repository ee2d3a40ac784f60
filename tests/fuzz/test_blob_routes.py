"""No request to the Blob API gives a 500, or reaches a file outside the users' containers."""

import base64
import os
import select
import socket
from collections import Counter
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from random import Random
from urllib.parse import parse_qsl, quote, urlencode

import pytest
from azure.storage.blob import generate_account_sas

from tests.fuzz.caller import Caller
from tests.support.server import ServerProcess

FIRST, LAST = map(int, os.environ.get("BATCHYARD_FUZZ_SEEDS", "0-0").split("-"))
REQUESTS = 2000
SECRET = "what-no-reply-may-hold"
BLOCK = base64.b64encode(b"one").decode()
BLOCK_LIST = f"<BlockList><Latest>{BLOCK}</Latest></BlockList>".encode()

# By name: the method, how many parts its path has after the account, and its query, headers and body.
OPERATIONS = {
    "list containers": ("GET", 0, {"comp": "list"}, {}, b""),
    "create container": ("PUT", 1, {"restype": "container"}, {}, b""),
    "read container": ("GET", 1, {"restype": "container"}, {}, b""),
    "set container metadata": ("PUT", 1, {"restype": "container", "comp": "metadata"}, {}, b""),
    "delete container": ("DELETE", 1, {"restype": "container"}, {}, b""),
    "list": ("GET", 1, {"restype": "container", "comp": "list", "include": "metadata"}, {}, b""),
    "put": ("PUT", 2, {}, {"x-ms-blob-type": "BlockBlob"}, b"data"),
    "get": ("GET", 2, {}, {}, b""),
    "head": ("HEAD", 2, {}, {}, b""),
    "delete": ("DELETE", 2, {}, {}, b""),
    "set metadata": ("PUT", 2, {"comp": "metadata"}, {"x-ms-meta-a": "b"}, b""),
    "set properties": ("PUT", 2, {"comp": "properties"}, {"x-ms-blob-content-type": "a/b"}, b""),
    "put block": ("PUT", 2, {"comp": "block", "blockid": BLOCK}, {}, b"data"),
    "put block list": ("PUT", 2, {"comp": "blocklist"}, {}, BLOCK_LIST),
    "get block list": ("GET", 2, {"comp": "blocklist", "blocklisttype": "all"}, {}, b""),
    "get metadata": ("GET", 2, {"comp": "metadata"}, {}, b""),
    "describe the account": ("GET", 0, {"restype": "account", "comp": "properties"}, {}, b""),
    "copy": ("PUT", 2, {}, {}, b""),
    "copy as a put": ("PUT", 2, {}, {"x-ms-blob-type": "BlockBlob"}, b""),
    "copy to a block": ("PUT", 2, {"comp": "block", "blockid": BLOCK}, {}, b""),
}
PARAMETERS = (
    *("prefix", "delimiter", "marker", "maxresults", "include", "blockid", "blocklisttype", "comp", "restype"),
    *("timeout", "snapshot", "sv", "sp", "se", "st", "sr", "ss", "srt", "sip", "spr", "si", "sig", "rsct"),
)
HEADERS = (
    *("range", "x-ms-range", "x-ms-range-get-content-md5", "content-md5", "content-type", "x-ms-version", "x-ms-date"),
    *("if-match", "if-none-match", "if-modified-since", "if-unmodified-since", "x-ms-source-if-match"),
    *("x-ms-source-range", "x-ms-source-content-md5", "x-ms-requires-sync", "x-ms-access-tier"),
    *("x-ms-blob-type", "x-ms-blob-content-md5", "x-ms-blob-content-type", "x-ms-blob-cache-control", "x-ms-meta-a"),
    *("x-ms-meta-", "x-ms-meta-<", "x-ms-client-request-id", "x-ms-lease-id", "x-ms-copy-source", "authorization"),
)
VALUES = (
    *("", "*", "/", "0", "-1", "1", "1.5", "²", "9" * 30, "9" * 5000, "true", "é", "\xff", "<&\"'>", "%", "=", "AA=="),
    *("bytes=0-0", "bytes=3-1", "bytes=-1", "bytes=99-", "bytes=0-1,2-3", f"bytes={'9' * 5000}-", '"0x1"', "W/"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "Mon, 01 Jan 99999999999 00:00:00 GMT", "2020-02-30"),
    *(formatdate(0, usegmt=True), "SharedKey batchyard:é", "SharedKey batchyard:AA==", "SharedKey", "Bearer x.y"),
)
# A header cannot hold these.
CONTROLS = ("\0", "a\r\nb", "\x1b", "\ufffe", "\udcff", "\U0001f600")


class Generator:
    """Whatever points out of a container points at a file or a socket of the test's."""

    def __init__(self, server, outside, elsewhere, seed):
        self.server, self.elsewhere, self.random = server, elsewhere, Random(seed)
        expiry = datetime.now(UTC) + timedelta(hours=1)
        self.sas = dict(parse_qsl(generate_account_sas(server.account, server.storage_key, "sco", "rwdlac", expiry)))
        self.containers = (
            "box/folder-link",
            "..",
            ".",
            "../../../outside",
            "../packages",
            "$root",
            "A",
            "x" * 300,
            *CONTROLS,
        )
        self.names = (
            *("file-link", "folder-link/secret", "folder-link/new", "folder-link/", "folder-link", "fifo", "loop/a"),
            *("../../../key", "../../../../outside/secret", "../../../../outside/new", str(outside / "secret")),
            *("a/../../../../../outside/secret", "..\\..\\key", "..", ".", "a/", "a//b", "/", " ", "secret"),
            *("n" * 300, "n" * 1025, "d/" * 250 + "e", "é" * 200, *CONTROLS),
        )
        self.bodies = (
            *(b"", b"<", b"\xff\xfe", b"<BlockList/>", b"<BlockList><Latest/></BlockList>", b"<a>" * 5000),
            b"<BlockList><Latest>../../../key</Latest></BlockList>",
            b'<?xml version="1.0" encoding="nonsense"?><BlockList/>',
            b'<?xml version="1.0" encoding="shift_jis"?><BlockList/>',
            b'<!DOCTYPE a [<!ENTITY e SYSTEM "file://%s/secret">]><BlockList><Latest>&e;</Latest></BlockList>'
            % bytes(outside),
        )

    def request(self, operation):
        method, depth, query, headers, body = OPERATIONS[operation]
        query, headers = self.sas | query, {"x-ms-version": "2025-01-05", "authorization": None} | headers
        if operation.startswith("copy"):
            origin = self._either(0.1, [self.elsewhere], [self.server.endpoint])
            headers["x-ms-copy-source"] = f"{origin}{self._path(2)}?{urlencode(self.sas)}"
        while self.random.random() < 0.3:
            query[self.random.choice(PARAMETERS)] = self._either(0.4, self.names, VALUES)
        while self.random.random() < 0.3:
            headers[self.random.choice(HEADERS)] = self.random.choice(VALUES)
        path = self._path(depth, "spare" if operation == "delete container" else "box")
        method = self._either(0.03, ("GET", "PUT", "POST", "HEAD", "OPTIONS", "PATCH"), [method])
        return method, path, self._either(0.2, self.bodies, [body]), urlencode(query, errors="surrogateescape"), headers

    def _path(self, depth, usual="box"):
        container = self._either(0.15, self.containers, (usual, usual, usual, "spare"))
        parts = (self.server.account, container, self._either(0.5, self.names, ("a", "a/b", "c")))[: depth + 1]
        return "".join(f"/{quote(part, self.random.choice(('/', '')), errors='surrogateescape')}" for part in parts)

    def _either(self, chance, odd, plain):
        return self.random.choice(odd if self.random.random() < chance else plain)


def plant(containers, outside):
    """What a task can leave in a mounted container. Requests may remove it, so it is put back.

    The container's own folder is not among it: the server's owner may link that to another disk.
    """
    links = {"box/file-link": outside / "secret", "box/folder-link": outside, "box/loop": "loop"}
    (containers / "box").mkdir(parents=True, exist_ok=True)
    for name, target in links.items():
        if not os.path.lexists(containers / name):
            (containers / name).symlink_to(target)
    if not os.path.lexists(containers / "box/fifo"):
        os.mkfifo(containers / "box/fifo")


def state_of(outside):
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and path.read_text()) for path in (outside, *outside.iterdir())
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_no_request_fails_the_server_or_leaves_the_storage(tmp_path, seed):
    (outside := tmp_path / "outside").mkdir()
    for name in "secret", SECRET:
        (outside / name).write_text(SECRET)
    untouched, faults, served = state_of(outside), [], Counter()
    with ServerProcess(tmp_path / "data", "--gpus", "0") as server, socket.create_server(("127.0.0.1", 0)) as elsewhere:
        caller, names = Caller(server), {*os.listdir(server.data), "storage"}
        generator = Generator(server, outside, f"http://127.0.0.1:{elsewhere.getsockname()[1]}", seed)
        for _ in range(REQUESTS):
            plant(server.data / "storage/containers", outside)
            operation = generator.random.choice(list(OPERATIONS))
            reply = caller.send(*(request := generator.request(operation)))
            served[operation] += reply.status < 300
            if reply.status >= 500 or any(text.encode() in reply.content for text in (SECRET, server.key)):
                faults.append(f"{reply.status}: {request!r:.1500}")
        assert select.select([elsewhere], [], [], 0)[0] == [], "the server fetched the source of a copy"
        assert set(os.listdir(server.data)) == names
        assert (server.data / "key").read_text().strip() == server.key

    assert not faults, "\n".join(faults[:20])
    assert state_of(outside) == untouched
    assert [operation for operation in OPERATIONS if not served[operation]] == []
    assert "Traceback" not in server.log.read_text(errors="replace")
