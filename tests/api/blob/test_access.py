"""Keys, signatures and tokens allow what they say, and nothing more."""

import socket
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from azure.batch import models
from azure.storage.blob import generate_account_sas, generate_blob_sas, generate_container_sas

from batchyard.model import tokens
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from tests.api.blob.raw import BLOCK_BLOB, VERSION, BlobHttp, outcome
from tests.api.raw import Api
from tests.sdk15.builders import task
from tests.support.server import ServerProcess

FAILED, MISMATCH = (403, "AuthenticationFailed"), (403, "AuthorizationPermissionMismatch")
NO_SOURCE = (403, "CannotVerifyCopySource")
CONTAINER, LIST = {"restype": "container"}, {"restype": "container", "comp": "list"}


def test_neither_key_opens_the_other_api(server, http, box):
    assert outcome(http.signed("GET", f"/{box}/a", key=server.key)) == FAILED
    with_storage_key = Api(SimpleNamespace(endpoint=server.endpoint, account=server.account, key=server.storage_key))
    for path in ("/jobs", "/batchyard/v1/storage", "/batchyard/v1/applications"):
        assert with_storage_key.get(path).refusal == FAILED


def test_batchyards_own_container_is_out_of_reach(http, box):
    own = f"/{OUTPUTS_CONTAINER}"
    for method, path, query in (("GET", own, LIST), ("PUT", own, CONTAINER), ("PUT", f"{own}/a", {})):
        assert outcome(http.signed(method, path, query, BLOCK_BLOB)) == (403, "AuthorizationFailure")
    assert outcome(http.signed("PUT", f"/{box}/b", headers={"x-ms-copy-source": http.url(f"{own}/a")})) == NO_SOURCE


def test_a_request_needs_a_fresh_proof(server, http, box):
    plain = {"x-ms-version": VERSION}
    assert outcome(http.send("GET", f"/{box}/a", headers=plain)) == (401, "NoAuthenticationInformation")
    assert outcome(http.signed("GET", f"/{box}/a", headers={"x-ms-date": formatdate(0, usegmt=True)})) == FAILED
    for token in ("foreign", tokens.mint(tokens.secret_of(server.key), tokens.METRICS_SCOPE)):
        reply = http.send("GET", f"/{box}/a", headers=plain | {"authorization": f"Bearer {token}"})
        assert outcome(reply) == (401, "InvalidAuthenticationInfo")


@pytest.mark.parametrize("version", ["2018-03-28", "2018-11-09", "2020-10-02", "2020-12-06", "2026-10-06"])
def test_each_version_has_its_own_string_to_sign(http, box, version):
    assert http.signed("GET", f"/{box}/a", headers={"x-ms-version": version}).headers["x-ms-version"] == version
    for sas in (
        http.sas(f"{box}/a", "r", sv=version),
        http.sas(box, "r", sv=version),
        http.account_sas("o", "r", sv=version),
    ):
        assert http.send("GET", f"/{box}/a", sas).content == b"0123456789"
        for name, value in {"sp": "rw", "se": "2998-01-01", "sip": "127.0.0.1", "spr": "https,http"}.items():
            assert outcome(http.send("GET", f"/{box}/a", sas | {name: value})) == FAILED


def test_the_sdks_signatures_are_accepted(server, container, http, box):
    name = "é +%41/b"
    url = container.upload_blob(name, b"x").url.removeprefix(server.endpoint)
    terms = {"account_key": server.storage_key, "permission": "r", "expiry": datetime.now(UTC) + timedelta(hours=1)}
    for sas in (
        generate_blob_sas(server.account, box, name, **terms),
        generate_container_sas(server.account, box, **terms),
        generate_account_sas(server.account, resource_types="o", **terms),
    ):
        assert Api(server).send("GET", f"{url}?{sas}", {}).content == b"x"


@pytest.mark.parametrize("version", ["2018-03-28", VERSION])
def test_a_sas_reaches_only_its_resource(http, box, version):
    blob, whole = http.sas(f"{box}/a", "racwdl", sv=version), http.sas(box, "racwdl", sv=version)
    for path, query in ((f"/{box}/ab", {}), (f"/{box}/a/b", {}), (f"/{box}/a/../b", {}), (f"/{box}", LIST)):
        assert outcome(http.send("GET", path, blob | query)) == FAILED
    assert outcome(http.send("GET", f"/{box}%2Fa/b", blob | {"sr": "c"})) == FAILED
    assert outcome(http.send("GET", f"/{box}x/a", whole)) == FAILED
    assert outcome(http.send("GET", "/", whole | {"comp": "list"})) == FAILED
    for method in ("GET", "PUT", "DELETE"):
        assert outcome(http.send(method, f"/{box}", whole | CONTAINER)) == MISMATCH


# The permissions of which one is needed, the type of resource, and a request that works.
NEEDS = [
    ("r", "o", "GET", "/a", {}),
    ("r", "o", "HEAD", "/a", {}),
    ("r", "o", "GET", "/a", {"comp": "metadata"}),
    ("r", "o", "GET", "/a", {"comp": "blocklist"}),
    ("w", "o", "PUT", "/a", {}),
    ("cw", "o", "PUT", "/new", {}),
    ("w", "o", "PUT", "/a", {"comp": "metadata"}),
    ("w", "o", "PUT", "/a", {"comp": "properties"}),
    ("w", "o", "PUT", "/a", {"comp": "block", "blockid": "QQ=="}),
    ("w", "o", "PUT", "/a", {"comp": "blocklist"}),
    ("d", "o", "DELETE", "/a", {}),
    ("l", "c", "GET", "", LIST),
    ("r", "c", "GET", "", CONTAINER),
    ("w", "c", "PUT", "", CONTAINER | {"comp": "metadata"}),
]


@pytest.mark.parametrize(("needed", "kind", "method", "path", "query"), NEEDS)
def test_an_operation_needs_its_permission_and_no_other(http, box, needed, kind, method, path, query):
    def attempt(sas):
        return outcome(http.send(method, f"/{box}{path}", sas | query, BLOCK_BLOB, b"<BlockList/>" * (method == "PUT")))

    others = "".join(letter for letter in "racwdl" if letter not in needed)
    assert attempt(http.sas(box, others)) == attempt(http.account_sas("sco", others)) == MISMATCH
    assert attempt(http.account_sas("sco".replace(kind, ""), needed)) == (403, "AuthorizationResourceTypeMismatch")
    assert attempt(http.account_sas(kind, needed[0])) in (200, 201, 202)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ({"se": "2020-01-01T00:00:00Z"}, FAILED),
        ({"se": ""}, FAILED),
        ({"se": "soon"}, FAILED),
        ({"st": "2998-01-01T00:00Z"}, FAILED),
        ({"st": "2020-01-01", "se": "2999-01-01"}, 200),
        ({"sip": "127.0.0.1"}, 200),
        ({"sip": "127.0.0.0-127.0.0.9"}, 200),
        ({"sip": "127.0.0.2-127.0.0.9"}, (403, "AuthorizationSourceIPMismatch")),
        ({"spr": "https"}, (403, "AuthorizationProtocolMismatch")),
        ({"spr": "https,http"}, 200),
        ({"si": "policy"}, (400, "UnsupportedQueryParameter")),
        ({"skoid": "someone"}, (400, "UnsupportedQueryParameter")),
    ],
)
def test_a_sas_holds_for_its_time_addresses_and_protocol(http, box, terms, expected):
    for sas in (http.sas(box, "r", **terms), http.account_sas("o", "r", **terms)):
        assert outcome(http.send("GET", f"/{box}/a", sas)) == expected


def test_an_accounts_sas_for_another_service_is_refused(http, box):
    reply = http.send("GET", f"/{box}/a", http.account_sas("o", "r", ss="qf"))
    assert outcome(reply) == (403, "AuthorizationServiceMismatch")


def test_only_signed_text_sets_the_headers_of_a_reply(http, box):
    disposition = "attachment; filename=雪"
    reply = http.send("GET", f"/{box}/a", http.sas(box, "r", rscd=disposition))
    assert reply.headers["content-disposition"].encode("latin-1").decode() == disposition
    assert outcome(http.send("GET", f"/{box}/a", http.sas(box, "r", rscd="a\r\nb: c"))) == FAILED
    unsigned = http.send("GET", f"/{box}/a", http.account_sas("o", "r") | {"rsct": "text/html"})
    assert unsigned.headers["content-type"] == "application/octet-stream"


@pytest.mark.parametrize(("query", "headers"), [({}, {}), ({}, BLOCK_BLOB), ({"comp": "block", "blockid": "QQ=="}, {})])
def test_a_copy_needs_a_right_to_its_source(http, box, query, headers):
    def copy(target_sas, source_sas=None):
        source = {"x-ms-copy-source": http.url(f"/{box}/a", source_sas)}
        return outcome(http.send("PUT", f"/{box}/b", target_sas | query, headers | source))

    target = http.sas(f"{box}/b", "rw")
    assert (
        copy(target)
        == copy(http.sas(box, "w"))
        == copy(target, target)
        == copy(target, http.sas(box, "wl"))
        == NO_SOURCE
    )
    assert copy(target, http.sas(f"{box}/a", "r")) == copy(http.sas(box, "rw")) in (201, 202)


def test_a_copy_does_not_show_the_sas_of_its_source(container, http, box):
    copy = container.get_blob_client("b")
    copy.start_copy_from_url(http.url(f"/{box}/a", http.sas(box, "r")))
    assert copy.get_blob_properties().copy.source == http.url(f"/{box}/a")


def test_a_source_on_another_server_is_never_fetched(http, box):
    with socket.create_server(("127.0.0.1", 0)) as other:
        source = f"http://127.0.0.1:{other.getsockname()[1]}/{http.account}/{box}/a"
        assert outcome(http.signed("PUT", f"/{box}/b", headers={"x-ms-copy-source": source})) == NO_SOURCE
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_sas_url_serves_as_a_tasks_input_and_output(scene, container, http, box):
    container.upload_blob("in/b", b"-more")
    inputs = [
        models.ResourceFile(http_url=http.url(f"/{box}/a", http.sas(f"{box}/a", "r")), file_path="a"),
        models.ResourceFile(storage_container_url=http.url(f"/{box}", http.sas(box, "rl")), blob_prefix="in/"),
    ]
    target = models.OutputFileBlobContainerDestination(
        container_url=http.url(f"/{box}", http.sas(box, "w")), path="out"
    )
    output = models.OutputFile(
        file_pattern="joined",
        destination=models.OutputFileDestination(container=target),
        upload_options=models.OutputFileUploadConfiguration(upload_condition="tasksuccess"),
    )
    assert (
        scene.job().run(task("t", "cat a in/b >joined", resource_files=inputs, output_files=[output])).result
        == "success"
    )
    assert container.download_blob("out").readall() == b"0123456789-more"


@pytest.mark.slow
def test_an_account_may_have_a_routes_name_and_no_sas_reaches_its_log(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHYARD_ACCOUNT_NAME", "jobs")
    server = ServerProcess(tmp_path / "data", "--log-level", "debug")
    server.account = "jobs"
    with server:
        http = BlobHttp(server)
        Api(server).create("/jobs", id="box", poolInfo={"poolId": "absent"})
        assert outcome(http.signed("PUT", "/box", CONTAINER)) == 201
        sas = http.sas("box", "rw")
        assert outcome(http.send("PUT", "/box/tasks", sas, BLOCK_BLOB, b"a blob")) == 201
        assert http.send("GET", "/box/tasks", sas).content == b"a blob"
        assert Api(server).listed("/jobs/box/tasks") == []
        assert outcome(http.send("DELETE", "/box/tasks", sas)) == MISMATCH
    logs = "".join(path.read_text() for path in (server.log, *server.data.glob("*.log")))
    assert "Refused DELETE '/jobs/box/tasks'" in logs
    assert "sig=" not in logs
    assert sas["sig"] not in logs
