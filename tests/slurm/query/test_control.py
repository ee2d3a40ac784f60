"""`scancel`, `scontrol` and `sinfo`."""

import os

import pytest

from batchyard.client.light import connect
from tests.support.waiting import until_exists, wait_for


def test_scancel_ends_chosen_elements_and_then_the_whole_array(slurm):
    job = slurm.submit("--hold --array=0-4")
    slurm.lines(f"scancel '{job}_[0,1]' {int(job) + 3}")
    assert slurm.history(job) == [*(f"{job}_{index}|CANCELLED" for index in (0, 1, 3)), f"{job}_[2,4]|PENDING"]
    slurm.lines(f"scancel {job} --clusters=all")
    assert set(slurm.history(job, "State")) == {"CANCELLED"}


def test_scancel_ends_only_what_every_filter_matches(slurm):
    red, blue = slurm.submit("--hold -A red"), slurm.submit("--hold -A blue")
    slurm.lines(f"scancel -n {slurm.name} -t running")
    slurm.lines(f"scancel -A blue {red}")
    assert slurm.queue() == [red, blue]
    slurm.lines(f"scancel -n {slurm.name} --me -A red -t PD")
    assert slurm.queue() == [blue]


def test_scancel_tells_how_to_cancel_by_name(slurm):
    job = slurm.submit("--hold")
    assert f"give --name={slurm.name}" in slurm(f"scancel {slurm.name}").stderr
    assert slurm.queue() == [job]


def test_a_job_that_sbatch_did_not_make_is_cancelled_only_by_its_id(slurm, foreign_job):
    slurm.lines(f"scancel -n {slurm.name}")
    assert slurm.queue() == [foreign_job]
    slurm.lines(f"scancel {foreign_job}")
    assert slurm.queue() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "No job identification provided"),
        ("--me -n ''", "--name needs a value that is not empty"),
        ("--me ''", "Invalid job id"),
        ("{job} 1.2.3", "Invalid job id 1.2.3"),
        ("{job}.0", "names a step"),
        ("-s LOUD {job}", "Unknown job signal: LOUD"),
        ("-s USR1 {job}", "Job is pending execution"),
        ("-i {job}", "--interactive is not served"),
    ],
)
def test_a_mistaken_scancel_cancels_nothing(slurm, arguments, cause):
    job = slurm.submit("--hold")
    assert cause in slurm.error(f"scancel {arguments.format(job=job)}")
    assert slurm.queue() == [job]


def test_an_unknown_id_does_not_save_the_others(slurm):
    done = slurm(f"scancel 999999999 {slurm.submit('--hold')}")
    assert done.returncode == 0
    assert "999999999: Invalid job id specified" in done.stderr
    assert slurm.queue() == []


@pytest.mark.slow
def test_a_signal_reaches_the_script_only_when_asked_and_cancels_nothing(slurm, tmp_path):
    traps = "trap 'echo USR1 >> got' USR1; trap 'echo USR2 >> got' USR2"
    job = slurm.submit(script=f"{traps}; touch ready; {until_exists(tmp_path / 'never')}")
    wait_for((tmp_path / "ready").exists)
    slurm.lines(f"scancel {job} --signal USR1")
    slurm.lines(f"scancel {job} --batch --signal SIGUSR2")
    assert wait_for(lambda: (tmp_path / "got").exists() and (tmp_path / "got").read_text()) == "USR2\n"
    assert slurm.queue("%T") == ["RUNNING"]
    slurm.lines(f"scancel {job}")
    slurm.await_state(job, "CANCELLED")
    assert slurm.history(job, "ExitCode", "") == ["0:0", "0:15"]


@pytest.mark.slow
def test_a_job_that_requeues_itself_never_looks_finished(slurm, tmp_path):
    script = 'trap "" TERM; [ -n "$SLURM_RESTART_COUNT" ] && exit; scontrol requeue $SLURM_JOB_ID; echo $? > rc; exit 9'
    job, seen = slurm.submit(script=script), set()
    wait_for(lambda: seen.update(slurm.history(job, "State")) or seen - {"PENDING", "RUNNING"})
    assert seen - {"PENDING", "RUNNING"} == {"COMPLETED"}
    assert (tmp_path / "rc").read_text() == "0\n"
    assert "Restarts=1" in slurm(f"scontrol show job {job}").stdout


@pytest.mark.slow
def test_a_released_job_runs_and_a_finished_one_can_be_requeued(slurm, tmp_path):
    job = slurm.submit("--hold", "echo ran >> runs")
    slurm.lines(f"scontrol release {job}")
    slurm.await_state(job, "COMPLETED")
    assert "already finished" in slurm.error(f"scontrol hold {job}")
    slurm.lines(f"scontrol requeue {job}")
    slurm.await_state(job, "COMPLETED")
    assert (tmp_path / "runs").read_text() == "ran\nran\n"


def test_requeueing_one_element_of_a_cancelled_array_leaves_the_others_cancelled(slurm):
    job = slurm.submit(f"--array=1-3 -d afterany:{slurm.submit('--hold')}")
    slurm.lines(f"scancel {job}")
    wait_for(lambda: slurm(f"scontrol requeue {job}_2").returncode == 0)
    assert sorted(slurm.history(job)) == [f"{job}_[1,3]|CANCELLED", f"{job}_[2]|PENDING"]
    assert slurm.lines(f"squeue -hj {job} -o %i") == [f"{job}_[2]"]


def test_hold_and_release_can_be_repeated(slurm):
    job = slurm.submit(f"-d afterany:{slurm.submit('--hold')}")
    for command, reason in (("hold", "JobHeldUser"), ("release", "Dependency")):
        slurm.lines(f"scontrol {command} {job} JobId={job}")
        slurm.lines(f"scontrol {command} {job}")
        assert slurm.lines(f"squeue -hj {job} -o %r") == [reason]


@pytest.mark.parametrize(
    ("options", "command", "cause"),
    [
        ("", "requeue {job}", "Job is pending execution"),
        ("--no-requeue", "requeue {job}", "presently disabled"),
        ("-a 0-1", "release {job}_1", "as a whole"),
        ("", "requeue 999999999", "Invalid job id specified"),
        ("", "update JobId={job} TimeLimit=5", "Cancel the job and submit it again"),
        ("", "show partition nowhere", "Partition nowhere not found"),
    ],
)
def test_scontrol_says_what_it_cannot_do(slurm, options, command, cause):
    assert cause in slurm.error(f"scontrol {command.format(job=slurm.submit(f'--hold {options}'))}")


def test_show_job_names_the_request_and_the_files(slurm, tmp_path):
    job = slurm.submit("--hold -t 5 --mem=64 -e %x-%j.err")
    (line,) = slurm.lines(f"scontrol -o show job {job}")
    shown = dict(pair.split("=", 1) for pair in line.split())
    assert shown.items() >= {
        ("JobId", job),
        ("JobState", "PENDING"),
        ("TimeLimit", "00:05:00"),
        ("TRES", "cpu=1,mem=64M,node=1"),
        ("StdOut", f"{tmp_path}/slurm-{job}.out"),
        ("StdErr", f"{tmp_path}/{slurm.name}-{job}.err"),
    }
    assert slurm(f"scontrol show job={job}").stdout.split() == line.split()


def test_host_lists_and_the_configuration_need_no_server(slurm, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("AZURE_BATCH_ENDPOINT", "no address")
        patch.setenv("SLURM_JOB_NODELIST", "gpu[09-10],head")
        assert slurm.lines("scontrol show hostnames") == ["gpu09", "gpu10", "head"]
        assert slurm.lines("scontrol show hostlistsorted n10,n9,n8") == ["n[8-10]"]
        assert "MinJobAge               = 300 sec" in slurm.lines("scontrol show config")


def test_sinfo_shows_pools_as_partitions(slurm, api, unique_id):
    host, pool = os.uname().nodename, unique_id("pool")
    api.call("POST", "/pools", body={"id": pool, "targetDedicatedNodes": 2})
    try:
        assert {"default*", pool} <= set(slurm.lines("sinfo -h -o %P"))
        assert slurm.lines(f"sinfo -p {pool}")[0].split() == [
            "PARTITION",
            "AVAIL",
            "TIMELIMIT",
            "NODES",
            "STATE",
            "NODELIST",
        ]
        wait_for(lambda: slurm.lines(f"sinfo -h -p {pool} -o '%a %D %N'") == [f"up 1 {host}"])
        assert slurm.lines("sinfo -h -o %n") == [host]
        assert f"   Nodes={host}" in slurm.lines(f"scontrol show partition {pool}")
        assert pool in slurm(f"scontrol show node {host}").stdout
        for node in api.items(f"/pools/{pool}/nodes"):
            api.call("POST", f"/batchyard/v1/pools/{pool}/nodes/{node['id']}/drain", body={})
        assert slurm.lines(f"sinfo -h -p {pool} -t drain -o '%D %E'") == ["1 Drained"]
    finally:
        api.call("DELETE", f"/pools/{pool}")


@pytest.mark.slow
def test_kill_does_not_wait_for_a_script_that_ignores_sigterm(slurm, tmp_path):
    job = slurm.submit(script=f"trap '' TERM; touch ready; {until_exists(tmp_path / 'never')}")
    wait_for((tmp_path / "ready").exists)
    slurm.lines(f"scancel {job}")
    assert slurm.queue("%t") == ["CG"]
    slurm.lines(f"scancel -s KILL {job}")
    # Sooner than the grace period would have ended.
    wait_for(lambda: slurm.history(job, "State,ExitCode", "") == ["CANCELLED|0:0", "CANCELLED|0:9"], 20)


@pytest.mark.slow
def test_another_user_sees_that_a_job_is_there_and_cannot_end_it(own_server, slurm, monkeypatch):
    for name, value in own_server.environment.items():
        monkeypatch.setenv(name, value)
    job = slurm.submit("--hold -a 0-1 --comment=secret")
    with connect() as admin, monkeypatch.context() as patch:
        user = admin.call("POST", "/batchyard/v1/users", body={"name": "bo", "trusted": True})
        patch.setenv("AZURE_BATCH_ACCESS_KEY", user["key"])
        assert slurm.lines("squeue -h -o '%i %j %k %r'") == [f"{job}_[0-1] (private) (null) JobHeldUser"]
        assert slurm.lines("squeue -h --me") == slurm.lines("sacct -n") == slurm.lines("scancel -t PD") == []
        assert f"Kill job error on job id {job}" in slurm.error(f"scancel {job}")
        assert f"for job {job}" in slurm.error(f"scontrol release {job}")
    assert slurm.queue("%r") == ["JobHeldUser"]
