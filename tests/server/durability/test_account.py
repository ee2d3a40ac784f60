"""An account whose name and key are given, and the connection string of its storage."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.model.tokens import storage_key_of
from batchyard.server import ServerError, ServerOptions, embedded_server
from batchyard.server.account import with_given_account
from batchyard.testing import Batchyard
from tests.support.background import stop_background
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess

KEY = base64.b64encode(bytes(range(64))).decode()


def command(*words, **more):
    return subprocess.check_output([sys.executable, "-m", "batchyard", *words], text=True, **more)


@pytest.mark.slow
def test_a_given_account_is_served_and_no_agent_or_task_gets_its_key(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHYARD_ACCOUNT_NAME", "nightly7")
    monkeypatch.setenv("BATCHYARD_ACCOUNT_KEY", KEY)
    with ServerProcess(tmp_path / "data") as server:
        variables = json.loads(command("env", "--storage", "--json", "--data", server.data))
        seen_by_task = command("run", "--data", server.data, "--", "env", cwd=tmp_path)
        seen_by_agent = Path(f"/proc/{min(server.processes())}/environ").read_text()

    assert variables == {
        "AZURE_BATCH_ENDPOINT": server.endpoint,
        "AZURE_BATCH_ACCOUNT": "nightly7",
        "AZURE_BATCH_ACCESS_KEY": KEY,
        "AZURE_STORAGE_CONNECTION_STRING": "DefaultEndpointsProtocol=http;AccountName=nightly7;"
        f"AccountKey={storage_key_of(KEY)};BlobEndpoint={server.endpoint}/nightly7;",
        "AZURE_STORAGE_ACCOUNT": "nightly7",
        "AZURE_STORAGE_KEY": storage_key_of(KEY),
    }
    assert "AZ_BATCH_ACCOUNT_NAME=nightly7" in seen_by_task
    assert KEY not in seen_by_task + seen_by_agent + server.log.read_text()


@pytest.mark.slow
def test_a_background_server_takes_its_key_from_a_file_of_several_lines(tmp_path):
    (tmp_path / "secret").write_bytes(base64.encodebytes(base64.b64decode(KEY)))
    given = {"BATCHYARD_ACCOUNT_KEY_FILE": "secret", "BATCHYARD_ACCOUNT_NAME": "nightly7"}
    data = DataDirectory(tmp_path / "data")
    try:
        command("jobs", "--data", data.path, env=os.environ | given, cwd=tmp_path)
        assert (data.credentials().account, data.credentials().key) == ("nightly7", KEY)
    finally:
        stop_background(data.path)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"NAME": "Has-Capitals"}, "3 to 24 lower-case"),
        ({"NAME": "other"}, "is named batchyard, not other"),
        ({"KEY": "c2VjcmV0"}, "at least 32 random bytes"),
        ({"KEY": "é" * 64}, "at least 32 random bytes"),
        ({"KEY": KEY}, "has another key"),
        ({"KEY": KEY, "KEY_FILE": "/dev/null"}, "not both"),
        ({"KEY_FILE": "/dev/null"}, "at least 32 random bytes"),
        ({"KEY_FILE": "/dev/zero"}, "too large"),
        ({"KEY_FILE": KEY}, "Cannot read the file"),
    ],
)
def test_an_unfit_name_or_key_is_refused_and_changes_nothing(tmp_path, monkeypatch, variables, message):
    data = DataDirectory(tmp_path)
    key = data.ensure_key()
    for name, value in variables.items():
        monkeypatch.setenv(f"BATCHYARD_ACCOUNT_{name}", value)

    options = ServerOptions(data, port=0)
    with pytest.raises(ServerError, match=message) as refusal, embedded_server(with_given_account(options)):
        pass

    assert KEY not in str(refusal.value)
    assert (os.listdir(tmp_path), data.ensure_key()) == (["key"], key)


def test_the_fixture_takes_a_name_and_ignores_the_variables(monkeypatch):
    monkeypatch.setenv("BATCHYARD_ACCOUNT_KEY", KEY)
    with Batchyard(account="contoso") as yard, batch_client(yard) as batch:
        assert list(batch.list_jobs()) == []
    assert yard.key not in (KEY, yard.storage_key)
    assert f"AccountName=contoso;AccountKey={yard.storage_key};" in yard.storage_connection_string
