"""A private directory is its task's state: what it holds at each try, and when it goes."""

import signal

import pytest

from batchyard.client.errors import RefusedError
from tests.support.folders import contents, shell, write
from tests.support.waiting import wait_for

# It saves only when it is told to stop.
SAVES_ON_SIGTERM = """
    [ -e ckpt ] && exec cat ckpt
    trap 'echo saved > ckpt; exit 1' TERM; touch "$0"; while :; do sleep 0.02; done
"""


@pytest.fixture
def job(unique_id):
    return unique_id()


def retried(cli, job, *flags):
    assert cli("retry", job, *flags).returncode == 0
    return cli("attach", job)


def on_machine(server, job):
    """The files in the working directories of a job's tasks."""
    found = (server.data / "machine/work").glob(f"{job}.*/*/wd*/**/*")
    return sorted(path.name for path in found if path.is_file())


@pytest.mark.slow
def test_a_retry_that_is_cancelled_has_gone_on_from_the_checkpoint(cli, job, tmp_path):
    script = 'echo $(($(cat ckpt || echo 0) + 8)) > ckpt; cp ckpt "$0"; exec sleep 600'
    seen = cli.temporary / "step"
    cli("run", "-d", "--name", job, "--output", "ckpt", "--", "sh", "-c", script, seen)
    for step in ("8\n", "16\n"):
        wait_for(lambda step=step: seen.exists() and seen.read_text() == step)
        cli("cancel", job)
        cli("attach", job)
        assert (tmp_path / "outputs" / job / "1/ckpt").read_text() == step
        if step == "8\n":
            cli("retry", job)


@pytest.mark.slow
def test_a_task_that_saves_at_its_time_limit_resumes(cli):
    limits = ("--timeout", "3s", "--retries", "1")
    result = cli("run", "--no-files", *limits, "--", "sh", "-c", SAVES_ON_SIGTERM, "ready")
    assert (result.returncode, result.stdout) == (0, b"saved\n")


@pytest.mark.slow
def test_a_task_that_a_drain_requeues_resumes_on_another_node(cli, yard, job):
    pool, ready = yard.pool(nodes=2), cli.temporary / "ready"
    cli("run", "-d", "--name", job, "--pool", pool, "--no-files", "--", "sh", "-c", SAVES_ON_SIGTERM, ready)
    wait_for(ready.exists)
    first = yard.client.get(f"/jobs/{job}/tasks/1")["nodeInfo"]["nodeId"]
    assert cli("drain", pool, first, "--running", "requeue").returncode == 0
    assert cli("attach", job).stdout == b"saved\n"
    assert yard.client.get(f"/jobs/{job}/tasks/1")["nodeInfo"]["nodeId"] != first


@pytest.mark.slow
def test_a_task_resumes_after_a_stop_of_the_server(alone, own_server):
    alone.environment |= own_server.environment
    ready = alone.temporary / "ready"
    alone("run", "-d", "--name", "fit", "--no-files", "--", "sh", "-c", SAVES_ON_SIGTERM, ready)
    wait_for(ready.exists)
    own_server.stop(signal.SIGTERM)
    own_server.start()
    result = alone("attach", "fit")
    assert (result.returncode, result.stdout) == (0, b"saved\n")


@pytest.mark.slow
def test_a_retry_refreshes_or_removes_shipped_files_and_keeps_those_that_the_task_wrote(cli, job, tmp_path):
    code = write(tmp_path / "code", {"mended": "old", "dropped/file": "old", "written": "old"})
    script = "[ -e made ] && exec grep -r '' .; echo mine | tee written > made; exit 1"
    cli("run", "--name", job, "--files", "code", "--", "sh", "-c", script)
    (code / "dropped/file").unlink()
    write(code, {"mended": "new", "written": "new", "added": "new"})
    lines = retried(cli, job).stdout.decode().split()[-4:]
    assert sorted(lines) == ["./added:new", "./made:mine", "./mended:new", "./written:mine"]


@pytest.mark.slow
def test_a_retry_rebuilds_the_inputs_and_keeps_what_the_task_wrote_among_them_apart(cli, job):
    child = "[ -e tried ] && exec grep -r '' inputs*; touch tried; echo mine > inputs/parent/a.txt; exit 1"
    tasks = [shell("echo given > a.txt", id="parent"), shell(child, id="child", dependsOn=["parent"])]
    cli.run_job(job={"id": job}, outputs=["*.txt"], tasks=tasks)
    retried(cli, job)
    lines = cli("logs", job, "child").stdout.decode().split()
    assert sorted(lines) == ["inputs.1/parent/a.txt:mine", "inputs/parent/a.txt:given"]


@pytest.mark.slow
def test_shipped_files_go_when_the_task_ends_and_its_own_when_the_job_is_deleted(cli, server, job, tmp_path):
    write(tmp_path / "code", {"big": "x", "sub/other": "y"})
    result = cli("run", "--name", job, "--files", "code", "--array", "1-3", "--", "sh", "-c", "[ {i} != 2 ] || : >mine")
    assert (result.returncode, on_machine(server, job)) == (0, ["mine"])
    assert cli("delete", "job", job).returncode == 0
    wait_for(lambda: not any((server.data / "machine/work").glob(f"{job}.*")))


@pytest.mark.slow
def test_after_its_retention_time_a_directory_goes_and_a_retry_starts_from_the_outputs(cli, server, job):
    task = shell("[ -e ckpt ] && exec ls; touch ckpt scratch; exit 1", constraints={"retentionTime": "PT1S"})
    cli.run_job(job={"id": job}, outputs=["ckpt"], tasks=[task])
    wait_for(lambda: not any((server.data / "machine/work").glob(f"{job}.*")))
    assert retried(cli, job).stdout == b"ckpt\n"


@pytest.mark.slow
def test_a_gang_s_members_on_one_node_share_a_directory(cli, job, tmp_path):
    script = 'touch "$BATCHYARD_RANK.txt"; until [ -e 0.txt -a -e 1.txt ]; do sleep 0.02; done'
    assert (
        cli("run", "--name", job, "--gang", "worker=2", "--output", "*.txt", "--", "sh", "-c", script).returncode == 0
    )
    assert set(contents(tmp_path / "outputs" / job)) == {"task/0.txt", "task/1.txt"}


@pytest.mark.slow
def test_what_one_node_wrote_or_removed_is_carried_to_the_others_before_a_gang_s_next_try(cli, yard, job, tmp_path):
    script = """
        rank=$BATCHYARD_RANK; echo >> "$0/tries-$rank"; try=$(wc -l < "$0/tries-$rank")
        ls > "$0/saw-$try-$rank"
        case $try-$rank in
            1-0) echo w > ckpt; echo 0 > both; touch dropped;;
            1-1) echo 1 > both;;
            2-1) rm dropped; echo w2 > ckpt;;
        esac
        batchyard barrier end; [ $try = 3 ]
    """
    flags = ("--pool", yard.pool(nodes=2), "--gang", "worker=2", "--retries", "2", "--no-files", "--output", "*")
    result = cli("run", "--name", job, *flags, "--", "sh", "-c", script, cli.temporary)
    assert result.returncode == 0, result.stderr
    saw = {name: text.split() for name, text in contents(cli.temporary).items()}
    assert (saw["saw-2-1"], saw["saw-3-0"]) == (["both", "ckpt", "dropped"], ["both", "ckpt"])
    expected = {"task/ckpt": "w2\n", "task/both": "0\n", "task/member-1/both": "1\n"}
    assert contents(tmp_path / "outputs" / job) == expected
    cli("outputs", job, "everything", "--all")
    assert contents(tmp_path / "everything") == expected


def test_batch_s_file_routes_serve_a_private_directory(cli, api, job):
    cli("run", "--name", job, "--no-files", "--", "sh", "-c", "mkdir d; echo w > d/f; ln -s .. up")
    files = f"/jobs/{job}/tasks/1/files"
    assert {"stdout.txt", "wd", "wd/d/f"} < {entry["name"] for entry in api.items(files, {"recursive": "true"})}
    assert api.request("GET", f"{files}/wd/d/f").text == "w\n"
    with pytest.raises(RefusedError, match="leads outside"):
        api.request("GET", f"{files}/wd/up/wd.json")


@pytest.mark.slow
def test_a_folder_in_which_a_task_ran_is_neither_served_nor_cleaned(cli, api, job, tmp_path):
    cli("run", "--name", job, "--", "sh", "-c", "echo w > mine")
    files = f"/jobs/{job}/tasks/1/files"
    assert not any("mine" in entry["name"] for entry in api.items(files, {"recursive": "true"}))
    for method in ("GET", "DELETE"):
        with pytest.raises(RefusedError) as refusal:
            api.request(method, f"{files}/wd/mine")
        assert refusal.value.code == "FileNotFound"
    cli("delete", "job", job)
    wait_for(lambda: job not in {each["id"] for each in api.items("/jobs")})
    assert (tmp_path / "mine").read_text() == "w\n"


@pytest.mark.slow
def test_a_retry_refreshes_a_shipped_script_that_the_task_only_made_executable(cli, job, tmp_path):
    code = write(tmp_path / "code", {"fit.sh": "echo old; exit 1"})
    cli("run", "--name", job, "--files", "code", "--output", "*", "--", "sh", "-c", "chmod +x fit.sh; ./fit.sh")
    write(code, {"fit.sh": "echo mended"})
    result = retried(cli, job)
    assert (result.returncode, result.stdout.split()[-1]) == (0, b"mended")
    assert not (tmp_path / "outputs" / job / "1/fit.sh").exists()


@pytest.mark.slow
def test_a_checkpoint_saved_at_the_time_limit_is_not_set_back_by_a_retry_that_is_cancelled(cli, job, tmp_path):
    script = """
        step=$(($(cat ckpt || echo 0) + 8))
        trap 'echo $step > ckpt; exit 0' TERM; touch "$0.$step"; while :; do sleep 0.02; done
    """
    ready, saved = cli.temporary / "ready", tmp_path / "outputs" / job / "task"
    first = cli("run", "--name", job, "--timeout", "3s", "--output", "ckpt", "--", "sh", "-c", script, ready)
    assert (first.returncode, contents(saved)) == (1, {"ckpt": "8\n"})
    cli("retry", job)
    wait_for(ready.with_suffix(".16").exists)
    cli("cancel", job)
    assert cli("attach", job).returncode == 1
    assert contents(saved) == {"ckpt": "16\n", "ckpt.2": "8\n"}


@pytest.mark.slow
@pytest.mark.parametrize("end", ["job", "task", "force"])
def test_a_checkpoint_that_was_never_collected_is_named_and_keeps_its_job(cli, yard, job, tmp_path, end):
    pool, ready = yard.pool(), cli.temporary / "ready"
    script = 'echo saved > ckpt; touch "$0"; exec sleep 600'
    cli("run", "-d", "--name", job, "--pool", pool, "--output", "ckpt", "--", "sh", "-c", script, ready)
    wait_for(ready.exists)
    if end == "force":
        yard.client.request("POST", f"/jobs/{job}/terminate", query={"force": "true"}, body={})
    else:
        cli("drain", pool, yard.nodes(pool)[0]["id"], "--running", "requeue")
        yard.await_counts(job, active=1)
        cli("cancel", job, *["1"] * (end == "task"))
    told = cli("attach", job).stderr
    assert "1 task stopped before its files were collected" in told
    assert f"`batchyard outputs {job} --all`" in told
    assert "No file that" not in told
    assert cli("outputs", job).returncode == 1
    assert "never fetched" in cli("delete", "job", job).stderr
    assert cli("outputs", job, "--all").returncode == 0
    assert contents(tmp_path / "outputs" / job) == {"1/ckpt": "saved\n"}
    assert cli("delete", "job", job).returncode == 0


@pytest.mark.slow
def test_each_task_of_a_sweep_finds_the_folder_as_shipped_and_returns_a_write_that_kept_size_and_time(
    cli, job, tmp_path
):
    write(tmp_path / "code", {f"{number}/file": "-" for number in range(1, 31)})
    script = 'cat */file; echo; touch -r {i}/file "$0"; printf x 1<> {i}/file; touch -r "$0" {i}/file'
    flags = ("--files", "code", "--array", "1-4%1", "--output", "*/file")
    result = cli("run", "--name", job, *flags, "--", "sh", "-c", script, cli.temporary / "then")
    assert (result.returncode, result.stdout.count(b"-" * 30 + b"\n")) == (0, 4)
    assert contents(tmp_path / "outputs" / job) == {f"task-{n}/{n}/file": "x" for n in range(1, 5)}
