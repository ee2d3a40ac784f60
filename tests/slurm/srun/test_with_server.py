"""Steps across two nodes, and `srun` outside a job."""

import os
import signal
import subprocess
import sys

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.http import OWN_ROUTES, Client
from tests.support.processes import is_alive
from tests.support.terminals import Screen
from tests.support.waiting import until_exists, wait_for

pytestmark = pytest.mark.slow

POOL = {"id": "srun-two-nodes", "vmSize": "small", "targetDedicatedNodes": 2, "taskSlotsPerNode": 2}
TWO_NODES = ("-p", POOL["id"], "-N2")


@pytest.fixture(scope="module")
def client(server):
    with Client(Credentials(server.endpoint, server.account, server.key)) as client:
        client.call("POST", "/pools", body=POOL)
        yield client
        client.call("DELETE", f"/pools/{POOL['id']}")


class User:
    def __init__(self, server, client, folder):
        self.folder = folder
        self.client = client
        self._environment = os.environ | server.environment
        self.started = []

    def start(self, *arguments, **streams):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
        command = [sys.executable, "-m", "batchyard.slurm", *arguments]
        process = subprocess.Popen(
            command, env=self._environment, cwd=self.folder, text=True, start_new_session=True, **streams
        )
        self.started.append(process)
        return process

    def run(self, *arguments, typed=""):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(typed, timeout=90)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def submit(self, script, *options):
        done = self.run("sbatch", "--parsable", "-o", "out", *TWO_NODES, *options, "--wrap", script)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def read(self, name="out"):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def ended(self, job_id):
        def look():
            (job,) = self.client.items(f"{OWN_ROUTES}/queue", {"ids": job_id})
            return job["state"] == "completed" and job["tasks"][0]

        return wait_for(look, 90)


@pytest.fixture
def user(server, client, tmp_path):
    user = User(server, client, tmp_path)
    yield user
    for process in user.started:
        with process:
            process.terminate()


def test_a_step_spans_the_jobs_nodes_with_the_scripts_variables_folder_and_input(user):
    data = os.urandom(300_000)
    (user.folder / "data").write_bytes(data)
    show = "echo $SLURM_NODEID $SLURM_LOCALID $BATCHYARD_RANK $SET ${PWD##*/} $(umask)"
    script = f"""
        srun -n2 -o copy%t cat <data; srun -r1 -n1 cat <data >piped; srun -n2 -o both printenv SLURM_PROCID
        mkdir in; cd in; umask 027; export SET=late; srun -l sh -c '{show}' | sort
        srun -r1 -n1 srun -n1 printenv BATCHYARD_RANK
    """
    assert user.ended(user.submit(script, "-n4"))["exitCode"] == 0, user.read()
    places = ["0: 0 0 0", "1: 0 1 0", "2: 1 0 1", "3: 1 1 1"]
    assert user.read().splitlines() == [*(f"{place} late in 0027" for place in places), "0"]
    assert sorted(user.read("both").split()) == ["0", "1"]
    assert all((user.folder / name).read_bytes() == data for name in ("copy0", "copy1", "piped"))


def test_a_rank_that_fails_on_another_node_ends_the_step_and_is_named(user):
    job = user.submit("srun sh -c '[ $SLURM_PROCID = 0 ] && exec sleep 600; echo bad batch >&2; exit 3'")
    assert user.ended(job)["exitCode"] == 3
    assert "task 1 on " in user.read()
    assert user.read().endswith("Its last line: bad batch\n")


def test_at_a_cancel_every_rank_gets_one_sigterm_and_time_to_save(user):
    loop = "until [ $ended ]; do sleep .02 & wait; done"
    (user.folder / "task").write_text(f"trap 'echo term; ended=1' TERM; echo up; {loop}; sleep 1; echo saved")
    job = user.submit("srun -e none sh task; echo never")
    wait_for(lambda: user.read().count("up") == 2)
    user.client.call("POST", f"/jobs/{job}/terminate")
    user.ended(job)
    lines = [line for line in user.read().splitlines() if "CANCELLED" not in line]
    assert lines == ["up", "up", "term", "term", "saved", "saved"]


def test_tasks_on_another_node_do_not_outlive_a_killed_srun(user):
    script = "srun -r1 sh -c 'echo $$ >pid; exec sleep 600' & until [ -s pid ]; do sleep .02; done; kill -9 $!"
    job = user.submit(f"{script}; sleep 600")
    pid = int(wait_for(lambda: user.read("pid")))
    wait_for(lambda: not is_alive(pid))
    user.client.call("POST", f"/jobs/{job}/terminate")
    user.ended(job)


def test_a_job_outlasts_a_new_key_and_a_crash_of_the_server_and_loses_no_output(own_server, tmp_path):
    with Client(Credentials(own_server.endpoint, own_server.account, own_server.key)) as client:
        client.call("POST", "/pools", body=POOL)
        user = User(own_server, client, tmp_path)
        first = f"echo 0; {until_exists('rotated')}; echo 1; {until_exists('go')}; seq 2 1000; touch written"
        job = user.submit(f"srun -r1 sh -c '{first}' && srun -r1 echo 1001")
        wait_for(user.read)
        key = client.call("POST", f"{OWN_ROUTES}/users/admin/rotate")["key"]
        client._point_at(client.credentials._replace(key=key))
        (tmp_path / "rotated").touch()
        assert wait_for(lambda: user.read().removeprefix("0\n")) == "1\n"
        own_server.kill()
        (tmp_path / "go").touch()
        wait_for((tmp_path / "written").exists)
        own_server.start()
        assert user.ended(job)["exitCode"] == 0
    assert user.read().split() == list(map(str, range(1002)))


def test_outside_a_job_srun_passes_on_input_both_outputs_and_the_exit_code(user):
    (user.folder / "in").mkdir()
    task = "cat; echo ${PWD##*/}; echo oops >&2; exit 5"
    done = user.run("srun", "-Q", "-D", "in", "--", "sh", "-c", task, typed="typed\n")
    assert (done.returncode, done.stdout) == (5, "typed\nin\n")
    assert done.stderr.startswith("oops\nsrun: error: ")


def test_outside_a_job_srun_spans_nodes(user):
    done = user.run("srun", "-Q", *TWO_NODES, "-l", "printenv", "SLURM_NODEID")
    assert (done.returncode, sorted(done.stdout.splitlines()), done.stderr) == (0, ["0: 0", "1: 1"], "")


def test_ctrl_c_ends_the_job_that_srun_made(user):
    process = user.start("srun", "sh", "-c", "echo $SLURM_JOB_ID $$; exec sleep 600")
    job, pid = process.stdout.readline().split()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert user.ended(job)["result"] != "succeeded"
    assert not is_alive(int(pid))


def test_pty_gives_a_shell_that_has_job_control_and_can_start_steps(user):
    screen = Screen(user.start, "srun", *TWO_NODES, "--pty", "bash", "--norc")
    screen.type("test -t 0 && srun echo rank-$((1+1)) </dev/null; sh -c 'echo asleep-$((1+1)); exec sleep 600'\n")
    screen.expect(r"(?s)rank-2.*rank-2.*asleep-2")
    screen.type("\x03")
    screen.expect(r"\^C")
    screen.type("exit 7\n")
    assert screen.finish() == 7
