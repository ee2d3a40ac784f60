"""The options of `batchyard serve` that reach the agent."""

import os
import re

import pytest
import trustme

from batchyard.cli.errors import InputError
from batchyard.cli.options import parse_size
from batchyard.client.datadir import DataDirectory
from batchyard.server import ServerOptions
from batchyard.server.tls.contexts import given_certificate
from tests.support.server import ServerProcess


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("4096", 4096), ("500M", 500 << 20), ("2G", 2 << 30), ("1.5gb", 3 << 29), (" 128 MiB", 128 << 20)],
)
def test_sizes(text, size):
    assert parse_size(text, "--size") == size


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1,5G", "2X", "G", "10%", "99999999999T"])
def test_a_bad_size_is_named(text):
    with pytest.raises(InputError, match=f"--size .*{re.escape(text)}"):
        parse_size(text, "--size")


@pytest.mark.slow
def test_a_task_user_that_does_not_exist_stops_the_start(alone):
    result = alone("serve", "--port", "0", "--task-user", "no-such-user")
    assert result.returncode == 1
    assert "no user named 'no-such-user'" in result.stderr
    assert not alone.data.exists()


@pytest.mark.slow
def test_a_task_user_that_could_run_nothing_stops_the_start(alone):
    alone.directory.chmod(0o700)
    result = alone("serve", "--port", "0", "--task-user", "nobody")
    assert result.returncode == 1
    assert ("nobody may not enter" if os.geteuid() == 0 else "may not become nobody") in result.stderr


@pytest.fixture
def key_and_certificate(tmp_path):
    """One file with both, made for a name that loopback does not have."""
    path = tmp_path / "both.pem"
    trustme.CA().issue_cert("batch.example").private_key_and_cert_chain_pem.write_to_path(path)
    return path


def test_agents_get_the_certificate_without_the_key(key_and_certificate, tmp_path):
    pem = given_certificate(ServerOptions(DataDirectory(tmp_path), certificate=key_and_certificate)).trusted
    assert re.findall("BEGIN (.*)-----", pem) == ["CERTIFICATE"]


@pytest.mark.slow
def test_the_agent_reaches_the_storage_over_tls(alone, key_and_certificate, tmp_path):
    (tmp_path / "note").write_text("in private\n")
    with ServerProcess(
        tmp_path / "data", "--tls-cert", key_and_certificate, "--tls-key", key_and_certificate
    ) as server:
        alone.environment["BATCHYARD_DATA"] = str(server.data)
        assert alone("storage", "put", "note", "notes").returncode == 0
        task = {"commandLine": "cat note", "resourceFiles": [{"autoStorageContainerName": "notes"}]}
        assert alone.run_job(tasks=[task]).stdout == b"in private\n"
