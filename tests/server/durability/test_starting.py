import signal
import socket
import sqlite3
import stat
import subprocess
from contextlib import closing

import psutil
import pytest
import trustme
from azure.core.exceptions import ServiceRequestError

from batchyard.client.datadir import DataDirectory
from batchyard.server import ServerError, ServerOptions, embedded_server
from batchyard.server.http.listening import endpoint
from batchyard.store.database import Database
from tests.support.processes import is_alive
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess


@pytest.fixture
def data(tmp_path):
    return DataDirectory(tmp_path / "data")


def assert_refused(data, message, **options):
    children = psutil.Process().children()
    with pytest.raises(ServerError, match=message), embedded_server(ServerOptions(data, **{"port": 0} | options)):
        pass
    assert psutil.Process().children() == children
    assert data.credentials() is None


def issue_certificate(directory):
    """The paths of an authority, and of a certificate and key for the loopback address."""
    directory.mkdir()
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    paths = [directory / name for name in ("authority.pem", "certificate.pem", "key.pem")]
    for blob, path in zip((authority.cert_pem, issued.cert_chain_pems[0], issued.private_key_pem), paths, strict=True):
        blob.write_to_path(path)
    return paths


def test_an_embedded_server_serves_for_its_block_and_leaves_signals_alone(data):
    handler = signal.getsignal(signal.SIGINT)
    with embedded_server(ServerOptions(data, port=0)) as credentials, batch_client(credentials) as batch:
        assert data.credentials() == credentials._replace(directory=data)
        assert list(batch.list_jobs()) == []
        assert signal.getsignal(signal.SIGINT) is handler
    assert data.credentials() is None
    assert ServerProcess(data.path).processes() == []
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (data.path, data.key_file, data.database)]
    assert modes == [0o700, 0o600, 0o600]


@pytest.mark.slow
def test_a_second_server_is_refused_and_disturbs_nothing(own_server, workload):
    task = workload.add_gated("task")
    second = subprocess.run(ServerProcess(own_server.data).command, capture_output=True, text=True, timeout=60)
    assert second.returncode != 0
    assert "Another server is using" in second.stderr
    assert DataDirectory(own_server.data).credentials().endpoint == own_server.endpoint
    assert is_alive(task)
    workload.open_gate("task")
    assert workload.finish()["task"].exit_code == 0


@pytest.mark.parametrize(
    ("host", "bound_to", "expected"),
    [("0.0.0.0", "0.0.0.0", "127.0.0.1"), ("::", "::", "[::1]"), ("localhost", "127.0.0.1", "localhost")],
)
def test_the_endpoint_is_one_that_a_client_can_connect_to(data, host, bound_to, expected):
    assert endpoint(ServerOptions(data, host), bound_to, 80) == f"http://{expected}:80"


def test_a_taken_port_is_named(data):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert_refused(data, f"port {port} of 127.0.0.1: Address already in use", port=port)


def test_a_port_out_of_range_is_refused(data):
    assert_refused(data, "from 0 to 65535", port=70_000)


def test_a_file_in_place_of_the_data_directory_is_refused(data):
    data.path.touch()
    assert_refused(data, "Cannot use the data directory")


@pytest.mark.parametrize("content", [b"", b"not base64!", b"\xff"])
def test_a_damaged_key_is_refused(data, content):
    data.path.mkdir()
    data.key_file.write_bytes(content)
    assert_refused(data, "does not hold a base64 key")


def test_a_newer_database_is_refused(data):
    data.path.mkdir()
    Database(data.database).close()
    with closing(sqlite3.connect(data.database)) as connection:
        connection.execute("PRAGMA user_version = 1000")
    assert_refused(data, "newer Batchyard")


def test_each_fault_of_a_certificate_is_named(data, tmp_path):
    _, certificate, key = issue_certificate(tmp_path / "ours")
    *_, other_key = issue_certificate(tmp_path / "theirs")
    assert_refused(data, "needs a certificate", private_key=key)
    assert_refused(data, "No such file", certificate=tmp_path / "absent.pem", private_key=key)
    assert_refused(data, "PEM form", certificate=key, private_key=certificate)
    assert_refused(data, "do not match", certificate=certificate, private_key=other_key)


@pytest.mark.slow
def test_the_sdk_runs_a_task_over_tls(tmp_path, workload_on):
    authority, certificate, key = issue_certificate(tmp_path / "tls")
    with ServerProcess(tmp_path / "data", "--tls-cert", certificate, "--tls-key", key) as server:
        assert server.endpoint.startswith("https://127.0.0.1:")
        workload = workload_on(server, connection_verify=str(authority))
        workload.add({"task": "exit 3"})
        assert workload.finish()["task"].exit_code == 3
        with batch_client(server, retry_total=0) as untrusting, pytest.raises(ServiceRequestError, match="CERTIFICATE"):
            untrusting.get_job("job")


@pytest.mark.slow
def test_tasks_get_the_servers_path_and_locale_and_none_of_its_secrets(tmp_path, workload_on, monkeypatch):
    monkeypatch.setenv("LC_PAPER", "C")
    monkeypatch.setenv("SOME_TOKEN", "secret")
    with ServerProcess(tmp_path / "data") as server:
        workload = workload_on(server)
        workload.add({"task": "env"})
        workload.finish()
        output = b"".join(workload.batch.download_task_file("job", "task", "stdout.txt")).decode()
    expected = {"LC_PAPER=C", "AZ_BATCH_ACCOUNT_NAME=batchyard", f"AZ_BATCH_ACCOUNT_URL={server.endpoint}/"}
    assert expected <= set(output.splitlines())
    assert "\nPATH=" in f"\n{output}"
    assert "SOME_TOKEN" not in output
    assert server.key not in output
