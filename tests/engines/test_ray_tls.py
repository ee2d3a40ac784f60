"""Who gets through to a head, and to whom the join secret is shown."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import grpc
import pytest

from batchyard.engines.base import EngineError
from batchyard.engines.ray.control_store import (
    ControlStore,
    HeadUnreachableError,
    WrongCertificateError,
    WrongTokenError,
)
from batchyard.engines.ray.setup.certificates import authority, control_store, identity
from batchyard.engines.ray.setup.handshake import check_ray

# Ray reads its settings when it is first imported, which is left to this fixture.
pytestmark = pytest.mark.usefixtures("new_machine")


@pytest.fixture
def secret(new_machine):
    with open(os.environ["RAY_AUTH_TOKEN_PATH"]) as file:
        return file.read()


@contextmanager
def other_server(secret):
    """Its address, and the headers of the calls that it gets. It has TLS if it has a secret."""
    heard = []

    class Recorder(grpc.GenericRpcHandler):
        def service(self, call):
            heard.append(dict(call.invocation_metadata))

    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [Recorder()])
        if secret is None:
            port = server.add_insecure_port("127.0.0.1:0")
        else:
            own = identity(secret).encode()
            port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(own, own)]))
        server.start()
        try:
            yield f"127.0.0.1:{port}", heard
        finally:
            server.stop(None).wait()


def ask(store):
    with closing(store):
        check_ray(store)


@pytest.mark.parametrize(
    ("theirs", "fault", "words", "shown"),
    [
        ("ours", HeadUnreachableError, "Cannot reach", ["Bearer ours"]),
        ("another", WrongCertificateError, "does not have this cluster's certificate", []),
        (None, HeadUnreachableError, "does not speak TLS", []),
    ],
)
def test_the_secret_is_shown_only_to_a_server_that_knows_it(theirs, fault, words, shown):
    with other_server(theirs) as (address, heard), pytest.raises(fault, match=words):
        ask(control_store(address, "ours"))
    assert [headers["authorization"] for headers in heard] == shown


def test_the_head_wants_tls_and_its_clusters_certificate_and_the_token(new_machine, secret):
    def store(token, certified_by):
        own = certified_by and identity(certified_by).encode()
        return ControlStore(new_machine.head, token, grpc.ssl_channel_credentials(authority(secret).encode(), own, own))

    ask(store(secret, secret))
    for refused in (ControlStore(new_machine.head, secret, None), store(secret, None), store(secret, "another")):
        with pytest.raises(HeadUnreachableError):
            ask(refused)
    with pytest.raises(WrongTokenError):
        ask(store("another", secret))


def test_a_tls_setting_that_is_missing_or_unreadable_is_named(new_machine, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TLS_SERVER_KEY", str(tmp_path / "gone"))
    with pytest.raises(EngineError, match="gone: No such file"):
        ControlStore.from_environment(new_machine.head)
    monkeypatch.delenv("RAY_TLS_CA_CERT")
    with pytest.raises(EngineError, match="but RAY_TLS_CA_CERT is not"):
        ControlStore.from_environment(new_machine.head)
