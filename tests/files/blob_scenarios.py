"""What programs do through azure-storage-blob. Each scenario gets a new container, and yields what it observes."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta
from random import Random

from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.storage.blob import (
    BlobClient,
    BlobServiceClient,
    ContainerClient,
    ContentSettings,
    generate_account_sas,
    generate_blob_sas,
    generate_container_sas,
)

SCENARIOS = []
ACCEPTED = "accepted"
HOUR = timedelta(hours=1)
_OPTIONS = {"use_env_settings": False, "retry_total": 0}


def scenario(function):
    SCENARIOS.append(function)
    return function


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except HttpResponseError as error:
        return error.status_code, error.response.headers.get("x-ms-error-code")
    return ACCEPTED


def described(blob):
    """The properties that do not depend on the moment or the server."""
    settings = {name: value or None for name, value in blob.content_settings.items()}
    return blob.name, blob.size, blob.blob_type, blob.metadata or {}, settings, blob.lease.state


def read(blob, *arguments, **options):
    return blob.download_blob(*arguments, **options).readall()


def filled(box, *names):
    for name in names:
        box.upload_blob(name, name.encode())


def sas(box, permission, blob=None, **options):
    options = {"account_key": box.credential.account_key, "expiry": datetime.now(UTC) + HOUR} | options
    if blob is None:
        return generate_container_sas(box.account_name, box.container_name, permission=permission, **options)
    return generate_blob_sas(box.account_name, box.container_name, blob, permission=permission, **options)


def box_with(box, token):
    return ContainerClient.from_container_url(f"{box.url}?{token}", **_OPTIONS)


@scenario
def containers(service, box):
    yield "empty", (box.exists(), list(box.list_blobs()))
    yield "made twice", refusal(box.create_container)
    other = service.create_container(f"{box.container_name}-2", metadata={"Owner": "ada"})
    yield "metadata", other.get_container_properties().metadata
    other.set_container_metadata({"stage": "two"})
    listed = service.list_containers(box.container_name, include_metadata=True, results_per_page=1)
    yield "pages", [[(each.name, each.metadata or {}) for each in page] for page in listed.by_page()]
    filled(other, "a/b")
    other.delete_container()
    yield "deleted", other.exists()
    yield "deleted twice", refusal(other.delete_container)
    yield "upload to none", refusal(other.upload_blob, "a", b"")
    yield "download from none", refusal(other.download_blob, "a/b")
    yield "list of none", refusal(list, other.list_blobs())
    other.create_container()
    yield "made again", (list(other.list_blobs()), other.get_container_properties().metadata)
    for name in "Capital", "two--dashes", "-dash", "under_score", "ab", "x" * 64:
        yield f"named {name}", refusal(service.create_container, name)


@scenario
def properties(_, box):
    plain = box.upload_blob("plain", b"hello")
    yield "defaults", described(plain.get_blob_properties())
    settings = ContentSettings("text/csv", "identity", "de", "attachment; filename=a.csv", "no-cache")
    rich = box.upload_blob("rich", b"a,b", content_settings=settings, metadata={"Rows": "1", "by_whom": "a  b"})
    yield "given", described(rich.get_blob_properties())
    yield "downloaded", described(rich.download_blob().properties)
    yield "listed", [described(each) for each in box.list_blobs(include=["metadata"])]
    yield "listed without metadata", [described(each) for each in box.list_blobs()]
    rich.set_blob_metadata({"other": "2"})
    yield "new metadata", described(rich.get_blob_properties())
    rich.set_http_headers(ContentSettings("text/plain"))
    yield "new headers", described(rich.get_blob_properties())
    rich.upload_blob(b"", overwrite=True)
    yield "overwritten with nothing", (read(rich), described(rich.get_blob_properties()))
    yield "bad metadata", refusal(box.upload_blob, "bad", b"", metadata={"1st": "x"})
    rich.delete_blob()
    yield "deleted", rich.exists()
    for call in rich.delete_blob, rich.download_blob, rich.get_blob_properties, rich.set_blob_metadata:
        yield f"{call.__name__} of none", refusal(call)


@scenario
def names(_, box):
    odd = ["a", "a/b", "a/b/c", "a//b", "dir/", "A", ".hidden", "x..y", "with space", "plus+&=?#;", "100%", "%41"]
    odd += ["<tag>\"'", "grüß/日本語", "long/" + "n" * 300, "/".join("d" * 100)]
    filled(box, *odd)
    yield "contents", [read(box, name).decode() == name for name in odd]
    yield "listed", list(box.list_blob_names())
    box.delete_blob("a")
    box.delete_blob("a/b/c")
    yield "after deletions", (list(box.list_blob_names(name_starts_with="a")), read(box, "a/b"))
    yield "a folder is no blob", refusal(box.download_blob, "long")
    yield "a folder cannot be deleted", refusal(box.delete_blob, "long")


@scenario
def listing(_, box):
    filled(box, "a-b", "a.b", "a/1", "a/2", "a/x/1", "a/x/2", "a0", "ab/1", "b", "c/d/e/f", "gone/1")
    box.delete_blob("gone/1")
    for prefix in None, "a", "a/", "a/x", "c/d/", "gone", "none/":
        yield f"under {prefix}", [each.name for each in box.list_blobs(prefix)]
        for delimiter in "/", "-", "/x":
            walked = box.walk_blobs(prefix, delimiter=delimiter)
            yield f"under {prefix} by {delimiter}", sorted(each.name for each in walked)
    for size in 1, 3, 10:
        pages = box.list_blobs(results_per_page=size).by_page()
        yield f"pages of {size}", [[each.name for each in page] for page in pages]
        pages = box.walk_blobs(results_per_page=size).by_page()
        yield f"folders in pages of {size}", [sorted(each.name for each in page) for page in pages]
    pages = box.list_blobs(results_per_page=2).by_page()
    list(next(pages))
    filled(box, "0-before", "z-after")
    box.delete_blob("a.b")
    rest = box.list_blobs().by_page(pages.continuation_token)
    yield "resumed after changes", [each.name for page in rest for each in page]


@scenario
def ranges(_, box):
    blob = box.upload_blob("digits", b"0123456789")
    for offset, length in (0, 1), (3, 4), (9, 1), (7, None), (5, 100):
        download = blob.download_blob(offset, length)
        yield f"{length} from {offset}", (download.readall(), download.properties.content_range)
    yield "past the end", refusal(read, blob, 11, 1)
    yield "at the end", refusal(read, blob, 10, 1)
    yield "checked", read(blob, 2, 3, validate_content=True)


@scenario
def conditions(_, box):
    blob = box.get_blob_client("guarded")
    old = blob.upload_blob(b"one")["etag"]
    yield "no overwrite", refusal(blob.upload_blob, b"two")
    new = blob.upload_blob(b"two", overwrite=True, etag=old, match_condition=MatchConditions.IfNotModified)["etag"]
    (listed,) = box.list_blobs()
    yield "etags", (old != new, blob.get_blob_properties().etag == new, listed.etag.strip('"') == new.strip('"'))
    modified = listed.last_modified
    unmet = {
        "if-match": {"etag": old, "match_condition": MatchConditions.IfNotModified},
        "if-none-match": {"etag": new, "match_condition": MatchConditions.IfModified},
        "if-modified-since": {"if_modified_since": modified + HOUR},
        "if-unmodified-since": {"if_unmodified_since": modified - HOUR},
    }
    for name, condition in unmet.items():
        yield f"get {name}", refusal(read, blob, **condition)
        yield f"head {name}", refusal(blob.get_blob_properties, **condition)
        yield f"put {name}", refusal(blob.upload_blob, b"three", overwrite=True, **condition)
        yield f"metadata {name}", refusal(blob.set_blob_metadata, {"a": "b"}, **condition)
        yield f"delete {name}", refusal(blob.delete_blob, **condition)
    yield "met", read(blob, if_modified_since=modified - HOUR, if_unmodified_since=modified + HOUR)
    yield "put if-match to none", refusal(box.upload_blob, "none", b"", overwrite=True, **unmet["if-match"])
    yield "metadata changes the etag", blob.set_blob_metadata({"a": "b"})["etag"] != new


@scenario
def blocks(_, box):
    def block_lists():
        return [[(block.id, block.size) for block in blocks] for blocks in blob.get_block_list("all")]

    blob = box.get_blob_client("built")
    for name, data in ("b1", b"one"), ("b2", b"stale"), ("b3", b"unused"), ("b2", b"two"):
        blob.stage_block(name, data)
    yield "before the commit", (blob.exists(), list(box.list_blob_names()))
    yield "staged", [sorted(blocks) for blocks in block_lists()]
    yield "an id of another length", refusal(blob.stage_block, "much-longer", b"x")
    yield "an unknown block", refusal(blob.commit_block_list, ["b1", "b9"])
    blob.commit_block_list(["b2", "b1", "b2"], ContentSettings("text/plain"), {"parts": "3"})
    yield "committed", (read(blob), described(blob.get_blob_properties()), block_lists())
    blob.stage_block("b4", b"four")
    yield "staging changes nothing", read(blob)
    blob.commit_block_list(["b1", "b4"])
    yield "appended", read(blob)
    blob.commit_block_list([])
    yield "no blocks", read(blob)
    yield "a block that was left out", refusal(blob.commit_block_list, ["b3"])


@scenario
def large_transfers(_, box):
    sizes = dict.fromkeys(("max_single_put_size", "max_block_size", "max_single_get_size", "max_chunk_get_size"), 2**18)
    blob = BlobClient.from_blob_url(f"{box.url}/large", box.credential, **sizes, **_OPTIONS)
    data = Random(0).randbytes(2**21 + 17)
    blob.upload_blob(data, max_concurrency=4, validate_content=True)
    yield "in parallel", read(blob, max_concurrency=4) == data
    yield "no overwrite", refusal(blob.upload_blob, data)
    blob.upload_blob(iter([data[:1000], data[1000:]]), overwrite=True)
    yield "of unknown length", read(blob, validate_content=True) == data


@scenario
def checksums(_, box):
    blob = box.get_blob_client("summed")
    yield "reported", bytes(blob.upload_blob(b"data", validate_content=True)["content_md5"])
    wrong = {"Content-MD5": base64.b64encode(hashlib.md5(b"other").digest()).decode()}
    yield "wrong for a blob", refusal(blob.upload_blob, b"more", overwrite=True, headers=wrong)
    yield "wrong for a block", refusal(blob.stage_block, "b1", b"more", headers=wrong)
    yield "kept", read(blob)


@scenario
def copies(_, box):
    source = box.upload_blob("from here", b"data", content_settings=ContentSettings("text/csv"), metadata={"a": "1"})
    copy = box.get_blob_client("to/there")
    yield "status", copy.start_copy_from_url(source.url)["copy_status"]
    yield "copied", (read(copy), described(copy.get_blob_properties()), copy.get_blob_properties().copy.status)
    copy.start_copy_from_url(f"{source.url}?{sas(box, 'r', 'from here')}", metadata={"b": "2"})
    source.upload_blob(b"changed", overwrite=True)
    yield "with its own metadata", (read(copy), copy.get_blob_properties().metadata)
    yield "of none", refusal(copy.start_copy_from_url, f"{box.url}/none")
    yield "no overwrite", refusal(copy.start_copy_from_url, source.url, match_condition=MatchConditions.IfMissing)


@scenario
def rights_of_a_container_sas(_, box):
    calls = {
        "r": lambda held: read(held, "old"),
        "l": lambda held: list(held.list_blobs()),
        "cw": lambda held: held.upload_blob("new", b""),
        "w": lambda held: held.upload_blob("old", b"", overwrite=True),
        "d": lambda held: held.delete_blob("old"),
    }
    for right in "rlcwd":
        for needed, call in calls.items():
            box.upload_blob("old", b"data", overwrite=True)
            if right in needed:
                call(box_with(box, sas(box, right)))
            else:
                yield f"{right} for {needed}", refusal(call, box_with(box, sas(box, right)))
        yield f"after {right}", list(box.list_blob_names())
        for name in box.list_blob_names():
            box.delete_blob(name)
    yield "the container itself", refusal(box_with(box, sas(box, "racwdl")).delete_container)


@scenario
def reach_of_a_sas(service, box):
    filled(box, "mine ü", "other")
    token, now = sas(box, "r", "mine ü"), datetime.now(UTC)
    yield "its blob", read(box_with(box, token), "mine ü")
    yield "another blob", refusal(read, box_with(box, token), "other")
    yield "a list", refusal(list, box_with(box, sas(box, "rl", "other")).list_blobs())
    yield "more rights", refusal(box_with(box, token.replace("sp=r", "sp=rd")).delete_blob, "mine ü")
    neighbour = service.create_container(f"{box.container_name}-2")
    yield "another container", refusal(list, box_with(neighbour, sas(box, "l")).list_blobs())
    unfit = {
        "expired": {"expiry": now - HOUR},
        "early": {"start": now + HOUR / 2},
        "for https": {"protocol": "https"},
        "of another key": {"account_key": base64.b64encode(bytes(32)).decode()},
    }
    for name, options in unfit.items():
        yield name, refusal(read, box_with(box, sas(box, "r", **options)), "other")
    overriding = box_with(box, sas(box, "r", "other", content_type="text/x-mine", content_disposition="inline"))
    yield "overrides", described(overriding.download_blob("other").properties)


@scenario
def account_sas(service, box):
    def holder(kinds, rights):
        token = generate_account_sas(box.account_name, box.credential.account_key, kinds, rights, expiry)
        return BlobServiceClient(service.url, token, **_OPTIONS)

    name, expiry = f"{box.container_name}-2", datetime.now(UTC) + HOUR
    holder("co", "cw").create_container(name).upload_blob("a", b"data")
    yield "containers", [each.name for each in holder("s", "l").list_containers(box.container_name)]
    yield "read", read(holder("o", "r").get_blob_client(name, "a"))
    yield "another kind", refusal(read, holder("sc", "r").get_blob_client(name, "a"))
    yield "another right", refusal(holder("sco", "rl").delete_container, name)
    holder("c", "d").delete_container(name)
    yield "deleted", service.get_container_client(name).exists()


@scenario
def strangers(_, box):
    filled(box, "private")
    wrong = {"account_name": box.account_name, "account_key": base64.b64encode(bytes(32)).decode()}
    for name, credential in ("a wrong key", wrong), ("no key", None):
        stranger = ContainerClient.from_container_url(box.url, credential, **_OPTIONS)
        yield f"read with {name}", refusal(read, stranger, "private")
        yield f"write with {name}", refusal(stranger.upload_blob, "new", b"")
    yield "untouched", list(box.list_blob_names())
