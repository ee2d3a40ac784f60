"""`sbatch` against a real server."""

import io
import json
import os
import subprocess
import sys

import pytest

from batchyard.client.light import OWN_ROUTES, connect
from batchyard.slurm.install import install
from batchyard.slurm.main import main
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def api(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    with connect() as client:
        yield client


@pytest.fixture
def sbatch(api, capsys):
    made = []

    def sbatch(*arguments):
        status = main(["sbatch", *arguments])
        out, err = capsys.readouterr()
        made.extend(out.split()[-1:])
        return subprocess.CompletedProcess(arguments, status, out.strip(), err)

    yield sbatch
    for job in api.items(f"{OWN_ROUTES}/queue"):
        if job["id"] in made:
            api.call("POST", f"/jobs/{job['id']}/terminate", body={})


def listed(api, job_id):
    (job,) = api.items(f"{OWN_ROUTES}/queue", {"ids": job_id})
    return job


def test_the_command_line_beats_variables_which_beat_directives(sbatch, tmp_path, monkeypatch):
    (tmp_path / "job.sh").write_bytes(
        b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -J script -A script -q script -o out\r\n"
        b'echo $SLURM_JOB_NAME $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS "$@"\r\nexit 3\r\n'
    )
    monkeypatch.setenv("SBATCH_JOB_NAME", "variable")
    monkeypatch.setenv("SBATCH_ACCOUNT", "variable")
    result = sbatch("-W", "-J", "typed", "job.sh", "-n", "a  b")
    assert (result.returncode, result.stdout[:20], result.stderr) == (3, "Submitted batch job ", "")
    assert (tmp_path / "out").read_text() == "typed variable script -n a  b\n"


def test_the_script_is_captured_and_kept_secret(sbatch, api, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\necho first $WORD\n")
    job_id = sbatch("--parsable", "--hold", "--export=ALL,WORD=hunter2", "job.sh").stdout
    (tmp_path / "job.sh").unlink()
    shown = json.dumps([api.get(f"/jobs/{job_id}"), api.get(f"/jobs/{job_id}/tasks"), listed(api, job_id)])
    assert "hunter2" not in shown
    assert "SLURM_SCRIPT" not in shown
    assert listed(api, job_id)["state"] == "disabled"
    api.call("POST", f"/jobs/{job_id}/enable")
    wait_for(lambda: listed(api, job_id)["state"] == "completed")
    assert (tmp_path / f"slurm-{job_id}.out").read_text() == "first hunter2\n"


@pytest.mark.parametrize(("export", "expected"), [("ALL", "a,b,1234,"), ("NONE", ",,,"), ("A,B=c", "a,c,,")])
def test_export_chooses_the_variables_and_the_key_stays_behind(sbatch, tmp_path, monkeypatch, export, expected):
    for name, value in {"A": "a", "B": "b", "MASTER_PORT": "1234"}.items():
        monkeypatch.setenv(name, value)
    script = b'#!/bin/sh\nenv echo "$A,$B,$MASTER_PORT,$AZURE_BATCH_ACCESS_KEY"'
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script)))
    assert sbatch("-W", "-o", "out", f"--export={export}").returncode == 0
    assert (tmp_path / "out").read_text() == f"{expected}\n"


def test_waiting_for_an_array_gives_the_highest_status_and_a_job_may_follow_one_element(sbatch, api, tmp_path):
    (tmp_path / "sub").mkdir()
    result = sbatch("-W", "--parsable", "-D", "sub", "-a", "0,4,2%1", "--wrap", "exit $SLURM_ARRAY_TASK_ID")
    array = result.stdout
    assert result.returncode == 4
    assert sorted(os.listdir(tmp_path / "sub")) == [f"slurm-{array}_{index}.out" for index in (0, 2, 4)]
    assert sbatch("-W", "-d", f"afterok:{array}_0,afternotok:{array}:{int(array) + 1}", "--wrap=true").returncode == 0
    stuck = sbatch("--parsable", "-d", f"afterok:{array}_2", "--wrap=true").stdout
    assert [each["isImpossible"] for each in listed(api, stuck)["awaits"]] == [True]


def test_a_script_that_is_killed_gives_1(sbatch):
    assert sbatch("-W", "--wrap", "kill -9 $$").returncode == 1


def test_a_script_that_is_killed_for_its_memory_gives_1(sbatch):
    hog = f"{sys.executable} -c 'import signal; held = b\"x\" * (200 << 20); signal.pause()'"
    assert sbatch("-W", "--mem=60", "--wrap", hog).returncode == 1


def batchyard(*arguments):
    return subprocess.run([sys.executable, "-m", "batchyard", *arguments], capture_output=True, text=True, check=False)


def test_batchyards_commands_take_an_element_as_squeue_names_it(sbatch, api):
    array = sbatch("-W", "--parsable", "-a", "3,7,9", "--wrap", "echo seed $SLURM_ARRAY_TASK_ID; test -e ok").stdout
    assert batchyard("logs", f"{array}_9").stdout == "seed 9\n"
    assert batchyard("logs", str(int(array) + 1)).stdout == "seed 7\n"
    assert f"does not exist in job {array}: '4'" in batchyard("why", f"{array}_4").stderr
    assert f"then its tasks: {array} 3" in batchyard("retry", f"{array}_3", f"{array}_7").stderr
    open("ok", "w").close()
    assert batchyard("retry", f"{array}_7").returncode == batchyard("wait", f"{array}_7").returncode == 0
    assert [task["result"] for task in listed(api, array)["tasks"]] == ["failed", "succeeded", "failed"]


def test_why_tells_how_to_release_a_held_job(sbatch):
    job_id = sbatch("--parsable", "--hold", "--wrap=true").stdout
    assert f"`scontrol release {job_id}`" in batchyard("why", job_id).stdout


def test_several_nodes_hold_their_own_shares(sbatch, api, tmp_path, unique_id, request):
    pool = unique_id("pool")
    api.call("POST", "/pools", body={"id": pool, "targetDedicatedNodes": 3, "taskSlotsPerNode": 2})
    request.addfinalizer(lambda: api.call("DELETE", f"/pools/{pool}"))
    result = sbatch(
        "-W", "--parsable", "-p", f"none,{pool}", "-n5", "-o", "out", "--wrap", "echo $SLURM_TASKS_PER_NODE"
    )
    assert (result.returncode, (tmp_path / "out").read_text()) == (0, "2(x2),1\n")
    (task,) = listed(api, result.stdout)["tasks"]
    assert (task["slots"], task["nodes"]) == (5, 3)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--partition=gpu/2", "there is no pool 'gpu/2'"),
        ("--partition=short", "set SBATCH_PARTITION"),
        ("--output=~/logs/%j.out", "folder ~, but ~ and variables are not expanded"),
        ("--error=scratch/${USER}/err", "folder scratch/${USER}, but"),
        ("--output=logs/", "such as logs/%j.out"),
        ("--nodes=2", "needs 2 nodes"),
        ("--cpus-per-task=9999", "9999 cores"),
        ("--mem=900T", "Requested node configuration is not available"),
        ("--dependency=afterok:987654321", "there is no job 987654321"),
        ("--chdir=missing", "not a directory"),
        ("--export=NONE,A", "NONE cannot be combined"),
        ("--test-only", "would be submitted"),
    ],
)
def test_nothing_is_submitted_after_a_refusal_or_a_test(sbatch, api, option, cause):
    result = sbatch(option, "-J", "refused", "--wrap=true")
    assert (result.returncode == 0, result.stdout) == (option == "--test-only", "")
    assert cause in result.stderr
    assert list(api.items(f"{OWN_ROUTES}/queue", {"name": "refused", "since": "0"})) == []


def test_the_installed_command_submits_without_the_heavy_libraries(api, tmp_path):
    install(tmp_path / "bin")
    command = [sys.executable, "-X", "importtime", "bin/sbatch", "-W", "--wrap=true"]
    imports = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    packages = {line.split()[-1].partition(".")[0] for line in imports.splitlines()}
    assert "batchyard" in packages
    assert packages.isdisjoint({"httpx", "msgspec", "click", "cryptography", "asyncio"})
