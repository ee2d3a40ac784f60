"""Users who are tied to real Unix accounts, on a server that is root. The accounts are some that every Debian has."""

import os
import pwd
import subprocess
import sys
import sysconfig
from types import SimpleNamespace

import pytest
from azure.batch import models
from azure.core.rest import HttpRequest

from batchyard.client.errors import RefusedError
from batchyard.host.folders.checking import describe
from batchyard.model.specs.wire import encode
from tests.containers.podman import IMAGE
from tests.containers.test_containers import inside
from tests.sdk15.builders import Job, Scene, gang, preparation, refused, release, start_task, task, variables
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess
from tests.support.waiting import wait_for

ADMIN = models.UserIdentity(auto_user=models.AutoUserSpecification(elevation_level="admin"))
SECRET = "only-its-owner-may-read-this"


def person(server):
    batch = batch_client(server)
    return SimpleNamespace(server=server, batch=batch, scene=Scene(batch, lambda: f"id-{os.urandom(4).hex()}"))


def command(user, folder, *arguments):
    """As root, which alone may read this Python."""
    line = [sys.executable, "-m", "batchyard", *arguments]
    environment = os.environ | user.server.environment
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True, timeout=60)


@pytest.fixture(scope="module")
def team(open_directory, podman, tmp_path_factory):
    """The administrator has worked alone first, in a pool that all then share. Both accounts have one primary group."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in podman.variables.items():
            patch.setenv(name, value)
        with ServerProcess(open_directory / "team") as server:
            admin, folder = person(server), tmp_path_factory.mktemp("folder")
            pool = admin.scene.pool(slots=4, start_task=start_task(f"echo {SECRET}"))
            admin.scene.job(pool).run(task("early", f"echo {SECRET} | tee file"))
            assert command(admin, folder, "run", "--no-files", "--", "sh", "-c", f"echo {SECRET} > f").returncode == 0
            ada, bob = (
                person(server.add_user("ada", unixUser="nobody")),
                person(server.add_user("bob", unixUser="sync")),
            )
            yield SimpleNamespace(admin=admin, ada=ada, bob=bob, pool=pool, data=server.data, folder=folder)
            for each in (admin, ada, bob):
                each.batch.close()


def readable_by(team, user, files):
    """Each file is tried by its full path, as a directory that cannot be listed proves nothing."""
    listing = team.data.parent / f"files-{os.urandom(4).hex()}"
    listing.write_text("".join(f"{path}\n" for path in files))
    listing.chmod(0o644)
    job = user.scene.job(team.pool)
    assert (
        job.run(task("t", f'while read -r f; do if [ -r "$f" ]; then echo "$f"; fi; done < {listing}')).exit_code == 0
    )
    return job.file("t").splitlines()


def test_every_kind_of_command_runs_as_the_account(team):
    pool = team.ada.scene.pool(
        start_task=start_task("id -un | tee $AZ_BATCH_NODE_SHARED_DIR/who", wait_for_success=True)
    )
    job = team.ada.scene.job(
        pool, job_preparation_task=preparation("id -un | tee who"), job_release_task=release("id -un")
    )
    job.run(task("t", "id -un; cat $AZ_BATCH_NODE_SHARED_DIR/who $AZ_BATCH_JOB_PREP_WORKING_DIR/who"))
    assert job.file("t") == "nobody\n" * 3
    job.terminate().result()
    assert pool.file(f"{job.directory('jobrelease')}/stdout.txt") == "nobody\n"


def test_a_gang_and_its_coordination_service_run_as_the_account(team):
    job = team.ada.scene.job(team.pool)
    # The service binds its port as root, and gives that up at once.
    service = "until ps -u nobody -o args= | grep -q '[t]raining.hosted'; do sleep 0.05; done"
    limit = models.BatchTaskConstraints(max_wall_clock_time="PT30S")
    assert job.run(gang("g", f"id -un; {service}", constraints=limit)).failure_info is None
    assert job.outputs("g") == ["nobody\n"] * 2


def test_the_coordination_service_answers_after_it_has_given_up_root(team):
    job = team.ada.scene.job(team.pool)
    job.add(gang("g", "env -0 > variables; touch ready; exec sleep 60", roles=1))
    (ready,) = wait_for(lambda: list(team.data.glob(f"machine/nodes/*/{job.directory('g')}/0/wd/ready")))
    member = dict(line.split("=", 1) for line in ready.with_name("variables").read_text().split("\0") if line)
    ours = {name: value for name, value in member.items() if name.startswith("BATCHYARD_")}
    subprocess.run([sys.executable, "-m", "batchyard", "barrier", "all"], env=os.environ | ours, check=True, timeout=60)
    job.terminate().result()


def test_exec_and_outputs_of_a_private_directory_are_the_account_s(team):
    script = "id -un > who; until [ -e go ]; do sleep 0.05; done"
    started = command(
        team.ada, team.folder, "run", "-d", "--name=own", "--no-files", "--output=who", "--", "sh", "-c", script
    )
    assert started.returncode == 0, started.stderr
    wait_for(lambda: list(team.data.glob("machine/work/own.*/*/wd/who")))
    assert command(team.ada, team.folder, "exec", "own", "--", "sh", "-c", "id -un >> who; touch go").stdout == ""
    Job(team.ada.batch, "own").wait("completed")
    assert command(team.ada, team.folder, "outputs", "own").returncode == 0
    assert [path.read_text() for path in team.folder.glob("outputs/**/who")] == ["nobody\n" * 2]


def test_a_shipped_folder_reaches_a_container_as_the_account_s(team, tmp_path):
    (tmp_path / "given").write_text("shipped\n")
    result = command(
        team.ada, tmp_path, "run", "--files=.", "--image", IMAGE, "--", "sh", "-c", "cat given; stat -c %u given"
    )
    assert (result.returncode, result.stdout) == (0, "shipped\n65534\n"), result.stderr


def test_a_task_reads_neither_the_keys_nor_any_file_of_another_user(team):
    opens_up = f"echo {SECRET} | tee file $AZ_BATCH_NODE_SHARED_DIR/file; chmod -R a+rX $AZ_BATCH_TASK_DIR ."
    own_pool = team.ada.scene.pool(start_task=start_task(opens_up, wait_for_success=True))
    for pool in (team.pool, own_pool):
        assert team.ada.scene.job(pool).run(task("t", opens_up)).exit_code == 0
    assert command(team.ada, team.folder, "run", "--no-files", "--", "sh", "-c", opens_up).returncode == 0
    team.admin.scene.job(team.pool).run(task("late", f"echo {SECRET} | tee file"))

    # What is in these comes and goes.
    passing = [team.data / "machine/spool", team.data / "machine/trash"]
    assert [path.stat().st_mode & 0o077 for path in passing] == [0, 0]
    files = [path for path in team.data.rglob("*") if not any(map(path.is_relative_to, passing)) and path.is_file()]
    secrets = [path for path in files if SECRET.encode() in path.read_bytes()]
    assert len(secrets) > 12
    state = [path for path in files if not path.is_relative_to(team.data / "machine")]
    assert team.data / "key" in state
    assert readable_by(team, team.bob, [*secrets, *state, team.data / "machine/journal"]) == []
    hers = [path for path in secrets if path.owner() == "nobody"]
    assert len(readable_by(team, team.ada, hers)) == len(hers) > 6


def test_another_account_s_file_that_a_task_has_moved_is_neither_served_nor_uploaded(team):
    common = team.data.parent / "common"
    common.mkdir()
    common.chmod(0o777)
    assert (
        team.bob.scene.job(team.pool).run(task("t", f"umask 77; cd {common}; echo {SECRET} | tee a b")).exit_code == 0
    )
    job = team.ada.scene.job(team.pool)
    assert job.run(task("t", f"mv {common}/a .")).exit_code == 0
    with refused(403):
        job.file("t", "wd/a")
    ran = command(
        team.ada, team.folder, "run", "--name=moved", "--no-files", "--output=b", "--", "mv", f"{common}/b", "."
    )
    assert "Permission denied" in ran.stderr
    assert command(team.ada, team.folder, "outputs", "moved", "--all").returncode == 1
    assert not list(team.folder.glob("outputs/**/b"))


def test_a_job_s_id_takes_nothing_from_the_user_who_had_it_before(team):
    first = team.bob.scene.job(team.pool, id="reused")
    first.run(task("t", constraints=models.BatchTaskConstraints(retention_time="PT0S")))
    first.delete().result()
    assert list(team.data.glob("machine/nodes/*/workitems/reused")) == []
    team.ada.scene.job(team.pool, id="reused").run(task("t"))
    (output,) = team.data.glob("machine/nodes/*/workitems/reused/job-1/t/stdout.txt")
    assert readable_by(team, team.bob, [output]) == []


def test_a_package_is_open_only_to_those_whose_tasks_name_it(team, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/licence").write_text("hers")
    added = command(team.ada, tmp_path, "app", "add", "tool", "1", "tool")
    assert added.returncode == 0, added.stderr
    job = team.ada.scene.job(team.pool)
    references = [models.BatchApplicationPackageReference(application_id="tool", version="1")]
    job.run(task("t", "cat $AZ_BATCH_APP_PACKAGE_tool_1/licence", application_package_references=references))
    assert job.file("t") == "hers"
    (licence,) = team.data.glob("machine/nodes/*/applications/tool-*/licence")
    assert readable_by(team, team.bob, [licence]) == []


def test_a_task_cannot_read_the_environment_of_another_user_s(team):
    holder = team.ada.scene.job(team.pool)
    holder.add(task("t", "echo $$; exec sleep 60", environment_settings=variables(TOKEN=SECRET)))
    holder.wait_task("t", "running")
    (output,) = wait_for(lambda: list(team.data.glob(f"machine/nodes/*/{holder.directory('t')}/stdout.txt")))
    environment = f"/proc/{wait_for(output.read_text).strip()}/environ"
    assert (readable_by(team, team.bob, [environment]), readable_by(team, team.ada, [environment])) == (
        [],
        [environment],
    )
    holder.terminate().result()


def test_the_reason_for_a_failed_start_quotes_only_the_account_s_own_script(team, tmp_path):
    (tmp_path / "tool").write_text(f"#!/{SECRET}\n")
    (tmp_path / "tool").chmod(0o700)
    makes_own = preparation("cd $AZ_BATCH_NODE_SHARED_DIR; echo '#!/absent' > own; chmod +x own")
    job = team.ada.scene.job(team.pool, job_preparation_task=makes_own)
    closed = models.BatchTaskCreateOptions(
        id="a", command_line="tool", environment_settings=variables(PATH=str(tmp_path))
    )
    assert job.run(closed).failure_info.code == "CommandProgramNotFound"
    assert "/absent" in job.run(models.BatchTaskCreateOptions(id="b", command_line="own")).failure_info.message


def test_a_guest_has_a_shared_directory_of_its_own_and_cannot_write_to_the_pool_s(team):
    job = team.bob.scene.job(team.pool, job_preparation_task=preparation("echo mine > $AZ_BATCH_NODE_SHARED_DIR/note"))
    job.run(task("t", "cat $AZ_BATCH_NODE_SHARED_DIR/note; touch $AZ_BATCH_NODE_ROOT_DIR/shared/ls || echo refused"))
    assert job.file("t") == "mine\nrefused\n"


def test_a_job_runs_in_place_as_the_account_only_if_that_is_its_submitter(team, open_directory):

    (folder := open_directory / "project").mkdir()
    account = pwd.getpwnam("nobody")
    os.chown(folder, account.pw_uid, account.pw_gid)

    def check(uid, name):
        submitter = {"uid": str(uid), "user": name, "folder": encode(describe(folder)) | {"isOwned": True}}
        request = HttpRequest("POST", "/batchyard/v1/submitter", json={"submitter": submitter})
        return team.ada.batch.send_request(request).json()

    assert check(0, "root")["passed"] == 0
    spec = models.BatchJobCreateOptions(id="in-place", pool_info=models.BatchPoolInfo(pool_id="default"))
    spec["run"] = {"cwd": str(folder), "submitter": check(account.pw_uid, "nobody")["submitter"]}
    team.ada.batch.create_job(spec)
    job = Job(team.ada.batch, "in-place")
    assert job.run(task("t", "touch made")).exit_code == 0
    assert (folder / "made").owner() == "nobody"
    with refused(403, "Forbidden") as refusal:
        job.add(task("contained", **inside()))
    assert "in place" in str(refusal.value)


def test_sbatch_and_srun_work_as_the_account_on_every_node(open_directory, monkeypatch):
    """With Debian's Python, which every account may run."""
    account, python = pwd.getpwnam("nobody"), "/usr/bin/python3"
    (folder := open_directory / "scripts").mkdir()
    os.chown(folder, account.pw_uid, account.pw_gid)
    monkeypatch.setenv("BATCHYARD_TEST_PYTHON", python)
    packages = (path for path in sys.path if not path.startswith(sysconfig.get_path("stdlib")))
    monkeypatch.setenv("PYTHONPATH", ":".join(packages))
    as_account = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": (), "cwd": folder, "text": True}
    if subprocess.run([python, "-c", "import batchyard, msgspec"], check=False, **as_account).returncode:
        pytest.skip("the account cannot import this installation with Debian's Python")
    with ServerProcess(open_directory / "slurm") as server, batch_client(server) as batch:
        pool = {"id": "two", "vmSize": "small", "targetDedicatedNodes": 2}
        batch.create_pool(models.BatchPoolCreateOptions(pool))
        environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")}
        environment |= server.add_user("ada", unixUser="nobody").environment

        def run(*arguments):
            line = [python, "-m", "batchyard.slurm", *arguments]
            return subprocess.check_output(line, env=environment, stdin=subprocess.DEVNULL, timeout=60, **as_account)

        script = "srun id -un; srun -r1 squeue -h -o %T; sbatch -Q -o inner --wrap 'id -un'"
        run("sbatch", "--wait", "-p", "two", "-N2", "-o", "out", "--wrap", script)
        assert (folder / "out").read_text().split()[:3] == ["nobody", "nobody", "RUNNING"]
        wait_for(lambda: (folder / "inner").exists() and (folder / "inner").read_text() == "nobody\n")
        assert run("srun", "-Q", "-p", "two", "-N2", "id", "-un") == "nobody\n" * 2


def test_elevation_is_refused_even_when_an_administrator_asks_for_it(team):
    job = team.ada.scene.job(team.pool)
    for batch in (team.ada.batch, team.admin.batch):
        with refused(403, "Forbidden"):
            batch.create_task(job.id, task("t", user_identity=ADMIN))
    pool = team.ada.scene.pool()
    team.admin.batch.update_pool(pool.id, models.BatchPoolUpdateOptions(start_task=start_task(user_identity=ADMIN)))
    pool.reboot()
    assert wait_for(lambda: (info := pool.node().start_task_info) and info.failure_info).code == "NotTrusted"


def test_a_container_has_no_privilege_and_sees_no_other_job(team):
    job = team.ada.scene.job(team.pool)
    script = "id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status; ls $AZ_BATCH_NODE_ROOT_DIR/workitems; touch made"
    info = job.run(task("t", script, **inside("--rm -e A=b")))
    assert info.failure_info is None
    assert job.file("t").split() == ["65534", "CapBnd:", "0" * 16, "NoNewPrivs:", "1", job.id]
    with refused(403, "Forbidden"):
        job.add(task("root", **inside("--user=0")))
    info = job.run(task("lines", environment_settings=variables(GODEBUG="a\nb"), **inside()))
    assert info.failure_info.code == "ContainerInvalidSettings"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"trusted": False}, "--unix-user"),
        ({"unixUser": "root"}, "the id 0"),
        ({"unixUser": "no-such-account"}, "no Unix account no-such-account"),
        ({"unixUser": "no-such-account", "trusted": True}, "no Unix account no-such-account"),
        ({"unixUser": "nobody"}, "ada has the Unix account nobody"),
        ({"unixUser": "nobody", "trusted": True}, "ada has the Unix account nobody"),
    ],
)
def test_a_user_who_could_not_be_kept_apart_is_refused(team, settings, cause):
    with pytest.raises(RefusedError, match=cause):
        team.admin.server.add_user("eve", **settings)


def test_a_trusted_user_runs_as_the_account_and_may_elevate(team):
    carol = person(team.admin.server.add_user("carol", unixUser="daemon", trusted=True))
    with carol.batch:
        job = carol.scene.job(team.pool)
        job.run(task("plain", "id -un"))
        job.run(task("elevated", "id -un", user_identity=ADMIN))
        assert (job.file("plain"), job.file("elevated")) == ("daemon\n", "root\n")


def test_a_data_directory_that_the_account_cannot_reach_is_named_and_stays_closed(tmp_path):
    with ServerProcess(tmp_path / "data") as server:
        with pytest.raises(RefusedError, match=r"nobody may not enter .* pass --trusted"):
            server.add_user("ada", unixUser="nobody")
        assert server.data.stat().st_mode & 0o077 == 0


def test_an_account_is_checked_again_when_the_server_starts_with_it_as_the_task_user(open_directory):
    with ServerProcess(open_directory / "again") as server:
        ada = person(server.add_user("ada", unixUser="nobody"))
        with ada.batch:
            job = ada.scene.job()
            server.stop()
            server.flags = ["--task-user", "nobody"]
            server.start()
            job.add(task("t", "sleep 60"), task("waits"))
            wait_for(lambda: "the tasks of others run as nobody too" in str(job.why("waits")))
