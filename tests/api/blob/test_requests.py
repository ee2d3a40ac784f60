"""The forms of an address, and requests that no SDK would make."""

import socket
from urllib.parse import urlsplit

import pytest

from batchyard.transfer.faults import Cause, RemoteError
from batchyard.transfer.web import Web
from tests.api.blob.raw import BLOCK_BLOB, outcome
from tests.support.waiting import wait_for


@pytest.mark.parametrize("name", ["metrics", "health", "jobs", "batchyard"])
def test_with_the_account_in_the_host_a_container_may_have_a_routes_name(service, http, name):
    host = {"host": f"{http.account}.blob.core.windows.net"}
    assert outcome(http.signed("PUT", f"/{name}", {"restype": "container"}, host)) == 201
    assert outcome(http.signed("PUT", f"/{name}/v1/dashboard/tickets", {}, host | BLOCK_BLOB, b"x")) == 201
    assert http.send("GET", f"/{name}/v1/dashboard/tickets", http.sas(name, "r"), host).content == b"x"
    assert list(service.get_container_client(name).list_blob_names()) == ["v1/dashboard/tickets"]
    service.delete_container(name)


def test_another_account_is_refused_by_name(http, box):
    reply = http.signed("GET", f"/{box}/a", headers={"host": "other.blob.core.windows.net"})
    assert outcome(reply) == (404, "ResourceNotFound")
    assert b"no account named 'other'. `batchyard env --storage` prints" in reply.content


@pytest.mark.parametrize(
    ("blob", "expiry", "why"),
    [("a", "2020-01-01T00:00:00Z", "expired at 2020-01-01"), ("b", "2999-01-01T00:00:00Z", "does not match")],
)
def test_a_tasks_transfer_says_why_its_sas_was_refused(http, box, blob, expiry, why):
    url = http.url(f"/{box}/a", http.sas(f"{box}/{blob}", "r", se=expiry))
    with pytest.raises(RemoteError, match=why) as refusal, Web(None).request("GET", url, {}):
        pass
    assert (refusal.value.cause, refusal.value.code) == (Cause.DENIED, "AuthenticationFailed")


def test_a_stored_page_is_sandboxed(http, box):
    http.signed("PUT", f"/{box}/page", {}, BLOCK_BLOB | {"content-type": "text/html"}, b"<script>1</script>")
    headers = http.send("GET", f"/{box}/page", http.sas(box, "r")).headers
    names = ("content-type", "content-security-policy", "x-content-type-options", "referrer-policy")
    assert [headers[name] for name in names] == ["text/html", "sandbox", "nosniff", "no-referrer"]


def test_dots_in_a_name_lead_nowhere(container, http, box):
    assert outcome(http.signed("GET", f"/{box}/../../../key")) == (404, "BlobNotFound")
    assert outcome(http.signed("GET", "/../../key")) == (400, "InvalidResourceName")
    assert outcome(http.signed("PUT", f"/{box}/../b", {}, BLOCK_BLOB, b"x")) == 201
    assert list(container.list_blob_names()) == ["../b", "a"]


BAD_LISTS = {
    "empty": (b"", 400, "InvalidXmlDocument"),
    "entity": (b'<!DOCTYPE BlockList [<!ENTITY a "b">]><BlockList/>', 400, "InvalidXmlDocument"),
    "nested": (b"<BlockList><Latest><Latest/></Latest></BlockList>", 400, "InvalidXmlDocument"),
    "encoding": (b'<?xml version="1.0" encoding="rot13"?><BlockList>\xff</BlockList>', 400, "InvalidXmlDocument"),
    "long": (b"<BlockList>" + b"<Latest>QQ==</Latest>" * 50_001 + b"</BlockList>", 400, "BlockListTooLong"),
    "large": (b" " * (8 * 1024 * 1024 + 1), 413, "RequestBodyTooLarge"),
}


@pytest.mark.parametrize("name", BAD_LISTS)
def test_a_bad_block_list_leaves_the_blob_as_it_was(http, box, name):
    content, *expected = BAD_LISTS[name]
    assert outcome(http.signed("PUT", f"/{box}/a", {"comp": "blocklist"}, content=content)) == tuple(expected)
    assert http.signed("GET", f"/{box}/a").content == b"0123456789"


@pytest.mark.parametrize(
    ("method", "path", "query", "headers", "code"),
    [
        ("PUT", "/a", {}, {}, "MissingRequiredHeader"),
        ("PUT", "/a", {}, BLOCK_BLOB | {"x-ms-meta-a-b": "c"}, "InvalidMetadata"),
        ("PUT", "/a", {}, BLOCK_BLOB | {"x-ms-meta-a": "b" * 8192}, "MetadataTooLarge"),
        ("PUT", "/a", {}, BLOCK_BLOB | {"content-type": "b" * 4097}, "OutOfRangeInput"),
        ("PUT", "/a", {}, BLOCK_BLOB | {"content-md5": "QQ=="}, "InvalidMd5"),
        ("PUT", "/a", {"comp": "block"}, {}, "MissingRequiredQueryParameter"),
        ("PUT", "/a", {"comp": "block", "blockid": "../x"}, {}, "InvalidQueryParameterValue"),
        ("PUT", "/a", {"comp": "block", "blockid": "QUFB" * 22}, {}, "InvalidQueryParameterValue"),
        ("PUT", "/a", {"comp": "<\x00>"}, {}, "InvalidQueryParameterValue"),
        ("PUT", "/a", {}, {"x-ms-copy-source": "file:///a"}, "InvalidHeaderValue"),
        ("GET", "/%FF", {}, {}, "InvalidUri"),
        ("GET", "/a", {}, {"x-ms-range": "bytes=5-1"}, "InvalidHeaderValue"),
        ("GET", "/a", {}, {"x-ms-version": "2009-09-19"}, "InvalidHeaderValue"),
        ("GET", "/a", {}, {"if-modified-since": "never"}, "InvalidHeaderValue"),
        ("GET", "", {"restype": "container", "comp": "list", "marker": "!"}, {}, "InvalidQueryParameterValue"),
        ("GET", "", {"restype": "container", "comp": "list", "maxresults": "0"}, {}, "OutOfRangeQueryParameterValue"),
    ],
)
def test_bad_input_is_refused_with_its_code(http, box, method, path, query, headers, code):
    assert outcome(http.signed(method, f"/{box}{path}", query, headers)) == (400, code)


def test_an_upload_that_breaks_off_leaves_the_blob_as_it_was(server, http, box):
    incoming, url = server.data / "storage/incoming", urlsplit(http.url(f"/{box}/a", http.sas(box, "w")))
    head = f"PUT {url.path}?{url.query} HTTP/1.1\r\nhost: a\r\nx-ms-blob-type: BlockBlob\r\ncontent-length: 9000000"
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n".encode() + bytes(2_000_000))
        wait_for(lambda: any(incoming.iterdir()))
    wait_for(lambda: not any(incoming.iterdir()))
    assert http.signed("GET", f"/{box}/a").content == b"0123456789"
