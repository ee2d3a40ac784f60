"""The command in the hands of several users."""

import json
import os
import tempfile

import pytest

from batchyard.cli.status.origin import Origin, this_user
from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from batchyard.model.specs.wire import encode
from tests.api.raw import Api
from tests.support.server import ServerProcess

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Not the shared one, whose tests expect a person alone."""
    with ServerProcess(tmp_path_factory.mktemp("team") / "data") as server:
        yield server


@pytest.fixture(scope="module")
def team(server):
    return {"admin": server, "ada": server.add_user("ada"), "bob": server.add_user("bob")}


@pytest.fixture
def by(team, quick, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(user, *arguments):
        monkeypatch.setenv("AZURE_BATCH_ACCESS_KEY", team[user].key)
        return quick(*arguments)

    return call


@pytest.fixture
def post(team):
    def call(user, path, **body):
        with Client(Credentials(team[user].endpoint, team[user].account, team[user].key)) as client:
            client.request("POST", path, body=body)
        return body["id"]

    return call


@pytest.fixture
def add_job(post):
    """One that has no task, and says that `run` made it on this machine."""

    def call(user, job_id, name=None, **paths):
        origin = Origin(name=name or job_id, task_count=0, user=this_user(), folder="/", **paths)
        return post(user, "/jobs", id=job_id, poolInfo={"poolId": "none"}, metadata=[encode(origin.metadata)])

    return call


def column(result, position):
    return {cells[0]: cells[position] for cells in (line.split("\t") for line in result.stdout.splitlines())}


def test_everyone_sees_whose_each_job_is_and_can_pick_one_user(by, add_job, unique_id):
    hers, his = add_job("ada", unique_id("job")), add_job("bob", unique_id("job"))

    assert {hers: "ada", his: "bob"}.items() <= column(by("bob", "jobs"), -1).items()
    assert set(column(by("bob", "jobs", "--mine"), -1).values()) == {"bob"}
    assert set(column(by("bob", "jobs", "--user", "Ada"), -1).values()) == {"ada"}
    assert column(by("bob", "jobs", hers), 1)["owner"] == "ada"


@pytest.mark.parametrize("command", ["tasks", "logs", "why", "cancel", "retry", "outputs", "stacks", "delete job"])
def test_a_colleagues_job_is_refused_with_the_id_of_ones_own(by, add_job, unique_id, command):
    name = add_job("ada", unique_id("job"))
    add_job("bob", f"{name}-2", name)

    result = by("bob", *command.split(), name)

    assert result.returncode == 1
    assert f"job {name} is ada's" in result.stderr
    assert f"Your latest job of that name is {name}-2" in result.stderr


def test_an_administrator_does_not_cancel_a_colleagues_job_in_mistake_for_their_own(by, add_job, unique_id):
    name = add_job("ada", unique_id("job"))
    add_job("admin", f"{name}-2", name)

    assert f"For theirs, write ada/{name}" in by("admin", "cancel", name).stderr
    assert "is ada's, not bob's" in by("admin", "cancel", f"bob/{name}").stderr
    assert column(by("ada", "jobs", name), 1)["state"] == "active"
    assert by("admin", "cancel", f"ada/{name}").stdout == f"Cancelled ada's job {name}.\n"


def test_a_new_user_is_not_shown_a_removed_namesakes_jobs_as_their_own(by, team, server, add_job, unique_id):
    team["kim"] = server.add_user("kim")
    job = add_job("kim", unique_id("job"))
    assert by("admin", "user", "rm", "kim", "--force").returncode == 0
    team["kim"] = server.add_user("kim")

    assert by("kim", "jobs", "--mine").stdout == ""
    assert column(by("admin", "jobs", "--user", "kim"), -1) == {job: "kim (removed)"}


def test_nothing_is_deleted_if_one_pool_is_a_colleagues(by, post, unique_id):
    his, hers = (post(user, "/pools", id=unique_id("pool"), targetDedicatedNodes=0) for user in ("bob", "ada"))

    assert f"pool {hers} is ada's" in by("bob", "delete", "pool", his, hers).stderr
    assert {his: "bob", hers: "ada"}.items() <= column(by("bob", "pools"), -1).items()


def test_an_administrators_retry_ships_no_folder_that_a_colleagues_job_names(by, add_job, post, unique_id, tmp_path):
    job = add_job("ada", unique_id("job"), files=str(tmp_path))
    post("ada", f"/jobs/{job}/tasks", id="a", commandLine="true")

    result = by("admin", "retry", job)

    assert result.returncode == 1
    assert f"the job's folder {tmp_path} is that of the user ada" in result.stderr


def test_a_users_own_run_ships_its_folder_brings_back_outputs_and_is_charged(cli, by, team, add_job, unique_id):
    name = add_job("ada", unique_id("job"))
    cli.environment |= team["bob"].environment
    (cli.directory / "in.txt").write_text("hello")

    result = cli("run", "--name", name, "--files", ".", "--output", "out.txt", "--", "cp", "in.txt", "out.txt")

    assert result.returncode == 0, result.stderr
    assert f"The id {name} is taken by a job of ada's, so this job is {name}-2." in result.stderr
    assert [path.read_text() for path in cli.directory.glob(f"outputs/{name}-2/**/out.txt")] == ["hello"]
    assert not cli.data.exists()
    (row,) = json.loads(by("ada", "usage", "--user", "bob", "--json").stdout)
    assert row["coreSeconds"] > 0


def test_a_colleagues_later_job_does_not_make_ones_own_name_ambiguous(cli, add_job, unique_id):
    name = add_job("admin", unique_id("job"))
    add_job("ada", f"{name}-2", name)

    result = cli("run", "--detach", "--after", name, "--", "true")

    assert result.returncode == 0, result.stderr


def test_top_names_the_owner_of_each_task(by, post, unique_id, team):
    pool = post("ada", "/pools", id=unique_id("pool"), targetDedicatedNodes=1)
    job = post("ada", "/jobs", id=unique_id("job"), poolInfo={"poolId": pool})
    post("ada", f"/jobs/{job}/tasks", id="a", commandLine="sleep 600")
    Api(team["ada"]).wait_until(f"/jobs/{job}/tasks/a", "running")

    assert column(by("bob", "top", job), -1)["task"] == "ada"
    assert by("ada", "cancel", job).stdout == f"Cancelled job {job}.\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can keep a user apart")
def test_an_untrusted_users_container_is_told_not_to_run_in_place(cli):
    with tempfile.TemporaryDirectory() as name:
        # The account must be able to reach the data directory.
        os.chmod(name, 0o711)
        with ServerProcess(f"{name}/data") as server:
            cli.environment |= server.add_user("eve", unixUser="nobody").environment
            result = cli("run", "--cwd", ".", "--image", "alpine", "--", "true")

    assert result.returncode == 2
    assert "only a trusted user's containers may mount a folder. To ship a copy" in result.stderr
