"""`batchyard env`, and how every client command finds its server."""

import json
import socket
import subprocess

import pytest
import trustme

from batchyard.client.errors import RefusedError
from tests.support.server import ServerProcess


@pytest.fixture
def dead_endpoint():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}"


def test_env_prints_lines_that_a_shell_can_evaluate(alone, server):
    exports = alone("env", "--data", server.data).stdout.decode()
    shell = subprocess.run(["sh", "-c", f"{exports}printenv {' '.join(server.environment)}"], capture_output=True)
    assert shell.stdout.decode().split() == list(server.environment.values())


def test_env_prints_json_for_the_usual_directory(alone, server):
    alone.environment["BATCHYARD_DATA"] = str(server.data)
    assert json.loads(alone("env", "--json").stdout) == server.environment


def test_env_fails_if_no_server_ever_ran(alone):
    result = alone("env")
    assert (result.returncode, result.stdout) == (1, b"")
    assert "batchyard serve" in result.stderr


@pytest.mark.slow
def test_env_fails_if_the_server_crashed(alone, own_server):
    own_server.kill()
    result = alone("env", "--data", own_server.data)
    assert (result.returncode, result.stdout) == (1, b"")


def test_variables_that_name_a_dead_server_are_an_error_even_for_run(cli, dead_endpoint):
    cli.environment["AZURE_BATCH_ENDPOINT"] = dead_endpoint
    result = cli("run", "--", "echo", "hi")
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"no server answers at {dead_endpoint}" in result.stderr


def test_an_explicit_data_directory_wins_over_the_variables(cli, server, dead_endpoint):
    cli.environment["AZURE_BATCH_ENDPOINT"] = dead_endpoint
    assert json.loads(cli("env", "--json", "--data", server.data).stdout) == server.environment


@pytest.mark.parametrize(
    ("name", "value", "status", "cause"),
    [
        ("AZURE_BATCH_ACCOUNT", "", 2, "set AZURE_BATCH_ACCOUNT as well"),
        ("AZURE_BATCH_ENDPOINT", "localhost:7420", 2, "is not a URL"),
        ("AZURE_BATCH_ACCESS_KEY", "not base64", 2, "AZURE_BATCH_ACCESS_KEY does not hold an account key"),
        ("AZURE_BATCH_ACCESS_KEY", "d3Jvbmc=", 1, "could not be authenticated"),
    ],
)
def test_a_bad_variable_is_explained(cli, name, value, status, cause):
    cli.environment[name] = value
    result = cli("env")
    assert result.returncode == status
    assert cause in result.stderr


def test_loopback_is_never_reached_through_a_proxy(cli, dead_endpoint):
    cli.environment |= {"http_proxy": dead_endpoint, "HTTP_PROXY": dead_endpoint, "no_proxy": "", "NO_PROXY": ""}
    assert cli("env").returncode == 0


@pytest.mark.slow
def test_a_server_with_tls_is_trusted_by_its_own_certificate_alone(alone, tmp_path):
    authority = trustme.CA()
    pem = tmp_path / "server.pem"
    authority.issue_cert("batch.example").private_key_and_cert_chain_pem.write_to_path(pem)
    with ServerProcess(tmp_path / "data", "--tls-cert", pem, "--tls-key", pem) as server:
        alone.environment |= {"BATCHYARD_DATA": str(server.data), **server.environment}
        assert alone("run", "--", "echo", "hi").stdout == b"hi\n"
        authority.issue_cert("batch.example").cert_chain_pems[0].write_to_path(pem)
        assert "CERTIFICATE_VERIFY_FAILED" in alone("env").stderr


@pytest.mark.slow
def test_serve_explains_why_it_cannot_start(alone, server):
    taken = alone("serve", "--data", server.data, "--port", "0")
    assert taken.returncode == 1
    assert str(server.data) in taken.stderr
    half_of_tls = alone("serve", "--port", "0", "--tls-cert", "cert.pem")
    assert half_of_tls.returncode == 2
    assert "--tls-key" in half_of_tls.stderr


def test_the_client_follows_a_list_through_its_pages(api, unique_id):
    job = unique_id()
    api.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": "absent"}})
    tasks = [{"id": name, "commandLine": "true"} for name in "abcde"]
    api.request("POST", f"/jobs/{job}/addtaskcollection", body={"value": tasks})
    query = {"maxresults": "2", "$filter": "id ne 'c'"}
    assert sorted(task["id"] for task in api.items(f"/jobs/{job}/tasks", query)) == list("abde")


def test_a_server_that_lacks_one_of_our_routes_is_taken_for_an_earlier_release(api):
    with pytest.raises(RefusedError, match=r"no route /batchyard/v1/newer, .* earlier release"):
        api.get("/batchyard/v1/newer")
