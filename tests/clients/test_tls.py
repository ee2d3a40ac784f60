"""A server beyond loopback, and real clients that have nothing but the pasted variables.

Its addresses exist only in the network namespace of the test run.
"""

import json
import os
import shlex
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas

from tests.clients.test_az import az  # noqa: F401
from tests.clients.test_azcopy import azcopy  # noqa: F401
from tests.clients.test_javascript import PROGRAM
from tests.files.builders import output, resource
from tests.sdk15.builders import Scene, task
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

ADDRESS, OTHER_ADDRESS = "10.78.0.1", "10.78.0.2"
EXAMPLES = Path(__file__).parents[2] / "examples"
BATCHYARD = (sys.executable, "-m", "batchyard")


@pytest.fixture(scope="module", autouse=True)
def _addresses(_no_route_out):
    path = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    for address in (ADDRESS, OTHER_ADDRESS):
        subprocess.run(["ip", "address", "replace", f"{address}/32", "dev", "lo"], env=path, check=True)


@pytest.fixture(scope="module")
def server(_addresses, tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("tls") / "data", "--host", ADDRESS) as running:
        yield running


def printed(server, *words):
    environment = {"PATH": os.environ["PATH"], "HOME": server.data.parent}
    return subprocess.check_output([*BATCHYARD, *words, "--data", server.data], env=environment, text=True)


@pytest.fixture(scope="module")
def pasted(server):
    return printed(server, "user", "add", "ada", "--trusted")


def laptop(text, home):
    def run(*command, expect=0, **variables):
        environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "HOME": home} | variables
        line = ["sh", "-c", f'{text}\nexec "$@"', "sh", *command]
        result = subprocess.run(line, env=environment, cwd=home, capture_output=True, text=True)
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    return run


@pytest.fixture
def run_client(pasted, tmp_path):
    return laptop(pasted, tmp_path)


def trusting(server):
    (file := server.data.with_name("authority.pem")).write_text(printed(server, "env", "--certificate"))
    return str(file)


def sas_url(connection_string, box, **options):
    """Of a new container that holds `one`, with a place for a blob's name."""
    service = BlobServiceClient.from_connection_string(connection_string, **options)
    (container := service.create_container(box)).upload_blob("one", b"1")
    key, expiry = service.credential.account_key, datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas(service.account_name, box, key, permission="racwdl", expiry=expiry)
    return container, lambda name="": f"{container.url}/{name}".rstrip("/") + f"?{sas}"


def test_the_command_line_ships_files_and_its_task_calls_the_server(run_client, tmp_path):
    (tmp_path / "note").write_text("in private\n")
    script = 'cat note; curl -fsS "${AZ_BATCH_ACCOUNT_URL}health" > health; echo "$AZ_BATCH_ACCOUNT_URL"'
    shown = run_client(*BATCHYARD, "run", "--files", ".", "--", "sh", "-c", script).stdout
    assert shown.startswith(f"in private\nhttps://{ADDRESS}:")


def test_the_python_sdks_run_the_example_whose_tasks_use_sas_urls(run_client, tmp_path):
    (tmp_path / "rose.txt").write_text("Rose is a rose is a rose")
    shown = run_client(sys.executable, EXAMPLES / "azure-blobs/top_words.py", "rose.txt").stdout
    assert "rose" in shown.replace("rose.txt", "")


def test_az_needs_nothing_more(az):  # noqa: F811
    az("job create --id az --pool-id none")
    assert az("job show --job-id az")["state"] == "active"


def test_the_javascript_sdk_needs_nothing_more(run_client, pytestconfig):
    result = run_client("node", PROGRAM, "js", NODE_PATH=pytestconfig.rootpath / ".node-client/node_modules")
    assert json.loads(result.stdout)["exitCodes"] == {"greet": 0, "fail": 3}


def test_azcopy_needs_nothing_more(azcopy, server, box, tmp_path):  # noqa: F811
    _, url = sas_url(server.storage_connection_string, box, connection_verify=trusting(server))
    azcopy("copy", url("one"), "back", "--from-to=BlobLocal")
    assert (tmp_path / "back").read_text() == "1"


def test_intercept_works_from_another_machine(run_client):
    script = 'curl -fsS "$AZURE_BATCH_ENDPOINT/health" && "$@" jobs --json >&2'
    assert json.loads(run_client(*BATCHYARD, "intercept", "--", "sh", "-c", script, "sh", *BATCHYARD).stdout)


def test_json_names_a_bundle_only_for_this_machine(server, tmp_path):
    here, there = (json.loads(printed(server, "env", "--json", *flags)) for flags in ((), ["--remote"]))
    assert [name for name, value in there.items() if value.startswith(str(server.data.parent))] == []
    laptop("", tmp_path)(*BATCHYARD, "jobs", **there)
    laptop("", tmp_path)("curl", "-fsS", f"{server.endpoint}/health", **here)


def test_other_machines_are_refused_plain_http_and_loopback_is_not(server, tmp_path):
    port = urlsplit(server.endpoint).port
    stale = server.environment | {"AZURE_BATCH_ENDPOINT": f"http://{ADDRESS}:{port}"}
    assert "takes only https://" in laptop("", tmp_path)(*BATCHYARD, "jobs", expect=1, **stale).stderr
    laptop("", tmp_path)(*BATCHYARD, "jobs", **stale | {"AZURE_BATCH_ENDPOINT": f"http://127.0.0.1:{port}"})


def test_a_server_in_its_place_is_not_trusted_but_its_backup_is(server, pasted, run_client, tmp_path):
    def with_its_variables(other, **options):
        text = f"{pasted}\nexport AZURE_BATCH_ENDPOINT={other.endpoint}"
        return laptop(text, tmp_path)(*BATCHYARD, "pools", **options)

    with ServerProcess(tmp_path / "other", "--host", ADDRESS) as other:
        assert "is not trusted" in with_its_variables(other, expect=1).stderr
    printed(server, "backup", tmp_path / "copy")
    with ServerProcess(tmp_path / "copy", "--host", ADDRESS) as restored:
        with_its_variables(restored)


def test_on_every_interface_its_own_machine_keeps_http_and_tasks_reach_the_public_address(tmp_path, box, unique_id):
    with ServerProcess(tmp_path / "data", "--host", "0.0.0.0", "--public-host", OTHER_ADDRESS) as server:
        assert server.endpoint.startswith("http://127.0.0.1:")
        assert json.loads(printed(server, "env", "--json")) == server.environment
        remote = json.loads(printed(server, "env", "--json", "--remote", "--storage"))
        assert remote["AZURE_BATCH_ENDPOINT"].startswith(f"https://{OTHER_ADDRESS}:")
        container, url = sas_url(remote["AZURE_STORAGE_CONNECTION_STRING"], box, connection_verify=trusting(server))
        with batch_client(server) as batch:
            job, script = Scene(batch, unique_id).job(), f"(cat one; curl -fsS {shlex.quote(url('one'))}) > sum"
            files = {"resource_files": [resource(http_url=url("one"), file_path="one")]}
            ended = job.run(task("t", script, **files, output_files=[output("sum", url())]))
            assert ended.result == "success", job.why("t")
        assert container.download_blob("sum").readall() == b"11"


def test_tasks_that_were_queued_under_plain_http_get_their_files_under_tls(tmp_path, box, unique_id):
    with ServerProcess(tmp_path / "data", "--host", ADDRESS, "--plain-http") as server:
        assert server.endpoint.startswith(f"http://{ADDRESS}:")
        _, url = sas_url(server.storage_connection_string, box)
        with batch_client(server) as batch:
            job = Scene(batch, unique_id).job()
            batch.begin_disable_job(job.id, {"disableTasks": "wait"}, polling_interval=0.05).result()
            batch.create_task(
                job.id, task("t", "cat one", resource_files=[resource(http_url=url("one"), file_path="one")])
            )
        server.stop()
        server.flags.remove("--plain-http")
        server.start()
        assert "need the variables" in server.log.read_text()
        with batch_client(server, connection_verify=trusting(server)) as batch:
            batch.begin_enable_job(job.id, polling_interval=0.05).result()
            wait_for(lambda: batch.get_task(job.id, "t").state == "completed")
            assert batch.get_task(job.id, "t").execution_info.result == "success"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--public-host", "https://lab.test:7420"], "takes no scheme or port"),
        (["--public-host", "localhost"], "their own machine"),
        (["--plain-http", "--tls-cert", "a", "--tls-key", "a"], "not both"),
    ],
)
def test_flags_that_make_no_sense_are_refused(tmp_path, flags, words):
    assert words in laptop("", tmp_path)(*BATCHYARD, "serve", "--data", "data", *flags, expect=2).stderr
