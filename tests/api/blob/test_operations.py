"""What the operations do, as the real SDK sees it."""

import hashlib
import os
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest
from azure.core import MatchConditions
from azure.storage.blob import BlobBlock, BlobType, ContentSettings

from tests.api.blob.raw import BLOCK_BLOB, outcome, refused
from tests.support.waiting import wait_for


def md5(content):
    return b64encode(hashlib.md5(content).digest()).decode()


def read(container, name, **options):
    return container.download_blob(name, **options).readall()


def test_a_container_exists_from_its_creation_to_its_deletion(service, unique_id):
    name = unique_id("box")
    container = service.create_container(name, metadata={"owner": "me"})
    with refused(409, "ContainerAlreadyExists"):
        service.create_container(name)
    assert container.get_container_properties().metadata == {"owner": "me"}
    container.set_container_metadata({"owner": "you"})
    listed = service.list_containers(name_starts_with=name, include_metadata=True)
    assert [(each.name, each.metadata) for each in listed] == [(name, {"owner": "you"})]
    container.delete_container()
    with refused(404, "ContainerNotFound"):
        container.upload_blob("a", b"")


def test_containers_are_listed_in_pages(service, unique_id):
    stem = unique_id("box")
    names = [service.create_container(f"{stem}-{number}").container_name for number in range(3)]
    pages = service.list_containers(name_starts_with=stem, results_per_page=2).by_page()
    assert [[each.name for each in page] for page in pages] == [names[:2], names[2:]]


@pytest.mark.parametrize("name", ["Upper", "a_b", "a--b", "ab-", "$root"])
def test_a_new_container_needs_a_name_that_azure_would_take(service, name):
    with refused(400, "InvalidResourceName"):
        service.create_container(name)


@pytest.mark.parametrize("length", [2, 64])
def test_a_new_containers_name_has_3_to_63_characters(service, length):
    with refused(400, "OutOfRangeInput"):
        service.create_container("x" * length)


def test_a_blob_keeps_its_properties_until_they_are_set(container):
    settings = ContentSettings("text/csv", content_language="de", cache_control="no-cache")
    blob = container.upload_blob("b", b"x,y", content_settings=settings, metadata={"a_1": "<&>", "a1": "2"})
    first = blob.get_blob_properties()
    assert (first.size, first.content_settings.content_type, first.metadata) == (
        3,
        "text/csv",
        {"a_1": "<&>", "a1": "2"},
    )
    assert first.content_settings.content_md5 == hashlib.md5(b"x,y").digest()
    (listed,) = container.list_blobs("b", include=["metadata"])
    assert (listed.content_settings, listed.metadata) == (first.content_settings, first.metadata)

    blob.set_blob_metadata({"c": "3"})
    blob.set_http_headers(ContentSettings("text/plain"))
    second = blob.get_blob_properties()
    assert (second.content_settings.content_type, second.content_settings.content_language) == ("text/plain", None)
    assert (second.metadata, second.etag != first.etag) == ({"c": "3"}, True)


def test_the_names_of_metadata_keep_their_case(container):
    blob = container.upload_blob("b", b"", metadata={"MyKey": "Value"})
    assert [each.metadata for each in container.list_blobs("b", include=["metadata"])] == [{"MyKey": "Value"}]
    assert blob.get_blob_properties().metadata == {"MyKey": "Value"}


def test_names_stay_text_in_lists(container):
    names = sorted(["a", "a/b", "a//b", "<b>&amp;\"'", "é 雪+%2F?#", "line\r\nbreak", "bell\x07", "x" * 1024])
    for name in names:
        container.upload_blob(name, name.encode(), overwrite=True)
    assert [each.name for each in container.list_blobs(results_per_page=1)] == names
    assert [read(container, name).decode() for name in names] == names


def test_a_delimiter_folds_names_into_prefixes(container):
    for name in ("d/1", "d/e/2", "d/f/3", "g"):
        container.upload_blob(name, b"")
    assert [each.name for each in container.walk_blobs("d/", results_per_page=1)] == ["d/1", "d/e/", "d/f/"]


def test_ranges(container, http, box):
    assert read(container, "a", offset=2, length=3, validate_content=True) == b"234"
    assert read(container, "a", offset=8, length=100) == b"89"
    container.upload_blob("empty", b"")
    assert read(container, "empty") == b""
    beyond = http.signed("GET", f"/{box}/a", headers={"x-ms-range": "bytes=10-"})
    assert (outcome(beyond), beyond.headers["content-range"]) == ((416, "InvalidRange"), "bytes */10")
    assert http.signed("GET", f"/{box}/a", headers={"range": "bytes=-2"}).content == b"89"
    assert http.signed("GET", f"/{box}/a", headers={"range": "bytes=8-", "if-range": '"old"'}).content == b"0123456789"


def test_conditions(container):
    blob = container.get_blob_client("a")
    current = {"etag": blob.get_blob_properties().etag, "match_condition": MatchConditions.IfNotModified}
    with refused(409, "BlobAlreadyExists"):
        blob.upload_blob(b"new")
    with refused(304, "ConditionNotMet"):
        blob.download_blob(**current | {"match_condition": MatchConditions.IfModified})
    with refused(412, "ConditionNotMet"):
        blob.delete_blob(if_unmodified_since=datetime.now(UTC) - timedelta(days=1))
    with refused(412, "ConditionNotMet"):
        container.upload_blob("absent", b"", overwrite=True, **current)
    blob.upload_blob(b"new", overwrite=True, **current)
    for stale in (blob.download_blob, blob.delete_blob, blob.set_blob_metadata):
        with refused(412, "ConditionNotMet"):
            stale(**current)
    assert read(container, "a") == b"new"


def test_blocks_become_a_blob_when_they_are_committed(container):
    blob = container.get_blob_client("b")
    for block_id in "12":
        blob.stage_block(block_id, block_id.encode() * 2, validate_content=True)
    assert not blob.exists()
    with refused(400, "InvalidBlockList"):
        blob.commit_block_list([BlobBlock("3")])
    blob.commit_block_list([BlobBlock("2"), BlobBlock("1")])
    blob.stage_block("3", b"3")
    assert [[(b.id, b.size) for b in part] for part in blob.get_block_list("all")] == [[("2", 2), ("1", 2)], [("3", 1)]]
    assert read(container, "b") == b"2211"
    assert blob.get_blob_properties().content_settings.content_type == "application/octet-stream"


def test_a_blob_larger_than_any_buffer_goes_in_and_out_whole(container):
    content = os.urandom(9 * 1024 * 1024 + 1)
    assert (
        container.upload_blob("b", content).get_blob_properties().content_settings.content_md5
        == hashlib.md5(content).digest()
    )
    assert read(container, "b") == content


@pytest.mark.parametrize("query", [{}, {"comp": "block", "blockid": "QQ=="}, {"comp": "blocklist"}])
def test_content_that_fails_its_md5_is_not_stored(container, http, box, query):
    reply = http.signed("PUT", f"/{box}/b", query, BLOCK_BLOB | {"content-md5": md5(b"other")}, b"<BlockList/>")
    assert outcome(reply) == (400, "Md5Mismatch")
    assert outcome(http.signed("GET", f"/{box}/b", {"comp": "blocklist", "blocklisttype": "all"})) == (
        404,
        "BlobNotFound",
    )
    wait_for(lambda: not any((http.server.data / "storage/incoming").iterdir()))


def test_each_kind_of_copy(container):
    source = container.upload_blob("s", b"source", content_settings=ContentSettings("a/b"), metadata={"k": "v"})
    whole, put, parts = (container.get_blob_client(name) for name in ("whole", "put", "parts"))
    started = whole.start_copy_from_url(source.url)
    copied = whole.get_blob_properties()
    assert (started["copy_status"], copied.copy.status, copied.copy.id) == ("success", "success", started["copy_id"])
    assert (copied.metadata, copied.content_settings.content_type) == ({"k": "v"}, "a/b")
    put.upload_blob_from_url(source.url)
    assert put.get_blob_properties().content_settings.content_type == "a/b"
    parts.stage_block_from_url("1", source.url, source_offset=1, source_length=3)
    parts.commit_block_list([BlobBlock("1")])
    assert [read(container, name) for name in ("whole", "put", "parts")] == [b"source", b"source", b"our"]
    with refused(412, "SourceConditionNotMet"):
        whole.start_copy_from_url(source.url, source_etag='"0x1"', source_match_condition=MatchConditions.IfNotModified)
    with refused(404, "BlobNotFound"):
        whole.start_copy_from_url(source.url + "-absent")


def test_account_information(service, container):
    for client in (service, container, container.get_blob_client("a")):
        assert client.get_account_information()["account_kind"] == "StorageV2"


UNSERVED = [
    ("append blobs", lambda c, b: b.upload_blob(b"x", BlobType.APPENDBLOB, overwrite=True)),
    ("page blobs", lambda c, b: b.create_page_blob(512)),
    ("leases", lambda c, b: b.acquire_lease()),
    ("leases", lambda c, b: b.delete_blob(lease="00000000-0000-0000-0000-000000000000")),
    ("snapshots", lambda c, b: b.create_snapshot()),
    ("snapshots", lambda c, b: b.delete_blob("only")),
    ("snapshots", lambda c, b: c.get_blob_client("a", snapshot="2026-01-01T00:00:00Z").delete_blob()),
    ("versions", lambda c, b: b.delete_blob(version_id="2026-01-01T00:00:00Z")),
    ("tags", lambda c, b: b.upload_blob(b"", overwrite=True, tags={"a": "b"})),
    ("tags", lambda c, b: b.delete_blob(if_tags_match_condition="\"a\"='b'")),
    ("include=tags", lambda c, b: list(c.list_blobs(include=["tags"]))),
    ("stored access policies", lambda c, b: c.get_container_access_policy()),
]


@pytest.mark.parametrize(("feature", "call"), UNSERVED)
def test_what_is_not_served_is_refused_by_name_and_changes_nothing(container, feature, call):
    with pytest.raises(Exception, match=f"Batchyard does not serve {feature}"):
        call(container, container.get_blob_client("a"))
    assert read(container, "a") == b"0123456789"


def test_user_delegation_is_refused_by_name(service):
    with pytest.raises(Exception, match="Batchyard does not serve user delegation"):
        service.get_user_delegation_key(datetime.now(UTC), datetime.now(UTC) + timedelta(hours=1))
