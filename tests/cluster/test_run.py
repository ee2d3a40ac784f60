"""`batchyard run` on `small` (2 cores) and `big` (32 cores, 4 GPUs), typed on a host that has another kernel."""

import json
import shlex
import subprocess
import uuid
from contextlib import contextmanager, suppress

import pytest

from batchyard.client.discovery import to_variables
from batchyard.client.errors import ignoring
from tests.cluster.test_gangs import PYTHON
from tests.sdk15.builders import Gate, Journal
from tests.support.cluster import PATIENCE
from tests.support.gangs import PROGRAMS
from tests.support.hosts import DISK, SHARED
from tests.support.mounts import mirrored, needs_mounts
from tests.support.torchrun import assert_same_places, by_rank
from tests.support.waiting import wait_for

EVERYWHERE = ("--gang", "worker=2", "--nodes", "2")


class Folder:
    """A folder on the desk, in which commands are typed. `files` is the same one as the test sees it."""

    def __init__(self, desk, cluster, exports, *, shared):
        name = f"project-{uuid.uuid4().hex[:8]}"
        self.path, self.files = (SHARED / name, cluster.shared / name) if shared else (DISK / name, exports / name)
        self.files.mkdir()
        if not shared:
            desk.output("mount", "--bind", "--mkdir", self.files, self.path)
        self._desk, self._cluster = desk, cluster
        self.jobs = []

    def start(self, *arguments):
        variables = [f"{name}={value}" for name, value in to_variables(self._cluster.server.credentials).items()]
        command = ["env", f"--chdir={self.path}", *variables, "MINE=mine", "batchyard", *arguments]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(**self._desk._launch(command, {}), **pipes, text=True)

    def start_run(self, *arguments):
        self.jobs.append(f"{self.path.name}-{len(self.jobs)}")
        return self.start("run", "--name", self.jobs[-1], *arguments)

    def __call__(self, *arguments, status=0):
        return finish(self.start(*arguments), status)

    def run(self, *arguments, status=0):
        return finish(self.start_run(*arguments), status)

    def names(self):
        return {path.name for path in self.files.iterdir()}

    def on(self, host):
        """What that host has at the same path, as the test sees it."""
        return self._cluster.hosts[host].disk / self.path.name

    @contextmanager
    def mounted_on(self, name):
        """Unlike a bind mount, this leaves the host no way to know the folder but by a proof."""
        with mirrored(self.files, self.path, self._cluster.hosts[name].entrance()) as mount:
            yield mount


def finish(process, status=0):
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def said(result):
    """The lines of the tasks, without their sources."""
    return sorted(line.partition("] ")[2] for line in result.stdout.splitlines())


@pytest.fixture(scope="module")
def desk(network):
    host = network.add("desk")
    (host.disk / "boot_id").write_text(f"{uuid.uuid4()}\n")
    host.output("mount", "--bind", DISK / "boot_id", "/proc/sys/kernel/random/boot_id")
    yield host
    host.cut_power()


@pytest.fixture
def folders(desk, cluster, tmp_path):
    made = []

    def make(*, shared):
        made.append(Folder(desk, cluster, tmp_path, shared=shared))
        return made[-1]

    yield make
    names = {job for folder in made for job in folder.jobs}
    with cluster.server.client() as client:
        for job in list(client.items("/jobs")):
            if job["id"] in names and job["state"] == "active":
                with ignoring("JobCompleted", "JobBeingTerminated"):
                    client.request("POST", f"/jobs/{job['id']}/terminate")


@pytest.fixture
def shared(folders):
    return folders(shared=True)


@pytest.fixture
def own(folders):
    return folders(shared=False)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


def await_lines(journal, count):
    with suppress(TimeoutError):
        wait_for(lambda: len(journal.lines) >= count, PATIENCE)
    assert len(journal.lines) >= count, journal.lines
    return [line.split() for line in journal.lines]


@pytest.mark.parametrize("is_shared", [True, False], ids=["shared", "shipped"])
def test_five_runs_at_once_pack_onto_both_machines(folders, batch, gate, journal, is_shared):
    """Together they take all 34 cores and all 4 GPUs, so they run at once only if nothing is stranded."""
    people = {
        "ada": (1, "--gpus 1 --cpus 4 --array 1"),
        "bob": (2, "--gpus 0.5 --cpus 3 --array 1-2"),
        "cyd": (2, "--gpus 1 --cpus 8 --gang worker=2"),
        "dee": (1, "--cpus 4 --memory 200M --array 1"),
        "eve": (4, "--array 1-4"),
    }
    runs = {}
    for name, (_, flags) in people.items():
        folder = folders(shared=is_shared)
        began = journal.note(f"{name} $(hostname) ${{MINE-none}} $CUDA_VISIBLE_DEVICES")
        (folder.files / "work.sh").write_text(f"{began}; {gate.hold}; echo {name} > result-$1-$BATCHYARD_RANK")
        runs[name] = folder, folder.start_run(*shlex.split(flags), "--", "sh", "work.sh", "{i}" * ("array" in flags))

    lines = await_lines(journal, 10)
    assert sorted(name for name, host, *_ in lines if host == "small") == ["eve", "eve"]
    assert {line[2] for line in lines} == {"mine" if is_shared else "none"}
    gpus = [(name, gpu) for name, _, _, *held in lines for gpu in held]
    assert (len(gpus), len(set(gpus)), sorted(gpu for _, gpu in set(gpus))) == (5, 4, ["0", "1", "2", "3"])
    gate.open()

    for name, (folder, process) in runs.items():
        first_line = finish(process).stderr.splitlines()[0]
        assert (f"in place in {folder.path}." if is_shared else "private directory with a copy of") in first_line
        assert batch.get_job(folder.jobs[0]).execution_info.pool_id == "default"
        results = list(folder.files.glob("result-*" if is_shared else "outputs/**/result-*"))
        assert [file.read_text() for file in results] == [f"{name}\n"] * people[name][0]
        assert folder.names() == {"work.sh", *([file.name for file in results] if is_shared else ["outputs"])}


def test_a_task_with_a_gpu_goes_to_the_machine_that_has_one(shared):
    assert shared.run("--gpus", "1", "--", "hostname").stdout == "big\n"


@pytest.mark.parametrize("runs", [[()] * 4, [("--array", "1-8")]], ids=["people", "sweep"])
def test_all_four_gpus_are_used(shared, gate, journal, runs):
    script = f"{journal.note('$CUDA_VISIBLE_DEVICES')}; {gate.hold}"
    processes = [shared.start_run("--gpus", "1", *flags, "--", "sh", "-c", script) for flags in runs]
    assert sorted(await_lines(journal, 4)) == [["0"], ["1"], ["2"], ["3"]]
    gate.open()
    for process in processes:
        finish(process)


def test_idle_pools_and_ended_jobs_block_nothing(shared, scene):
    scene.pool(nodes=2)
    for flags in (("--cpus", "32"), EVERYWHERE):
        shared("wait", shared.run("--detach", *flags, "--", "true").stdout.strip())
    assert said(shared.run(*EVERYWHERE, "--", "hostname")) == ["big", "small"]


def test_a_job_waits_for_its_machine_and_one_that_none_could_run_is_refused(shared, gate, journal):
    shared.run("--detach", "--cpus", "32", "--", "sh", "-c", f"{journal.note('began')}; {gate.hold}")
    await_lines(journal, 1)
    waiting = shared.start_run("--cpus", "3", "--", "hostname")
    refusal = shared.run("--cpus", "33", "--", "true", status=1).stderr
    assert ("33" in refusal, "32" in refusal.replace(shared.path.name, "")) == (True, True)
    assert waiting.poll() is None
    gate.open()
    assert finish(waiting).stdout == "big\n"


def test_nodes_shares_a_gang_out_evenly_and_leaves_a_sweep_in_the_queue(shared, batch):
    assert said(shared.run("--gang", "6", "--nodes", "2", "--", "hostname")) == ["big"] * 3 + ["small"] * 3
    assert said(shared.run("--array", "1-4", "--nodes", "2", "--", "echo", "{i}")) == ["1", "2", "3", "4"]
    assert {batch.get_job(job).execution_info.pool_id for job in shared.jobs} == {"default"}
    assert {line.split()[-1] for line in shared("logs", shared.jobs[0]).stdout.splitlines()} >= {"big", "small"}


def test_a_copy_at_the_same_path_is_not_the_folder(own):
    for host in ("small", "big"):
        own.on(host).mkdir()
    result = own.run("--", "touch", "made")
    assert "in place: on big another folder has that path, and 1 more machine fails" in result.stderr.splitlines()[0]
    assert [path.name for path in own.files.rglob("made")] == ["made"]
    assert "another folder has that path" in own.run("--cwd", ".", "--", "touch", "made", status=2).stderr
    assert (own.names(), list(own.on("small").iterdir()), list(own.on("big").iterdir())) == ({"outputs"}, [], [])


def test_a_read_only_folder_is_run_in(shared, desk):
    (shared.files / "data").write_text("tea")
    desk.output("mount", "--bind", "-o", "ro", shared.path, shared.path)
    result = shared.run("--", "cat", "data")
    assert (result.stdout, f"in place in {shared.path}" in result.stderr) == ("tea", True)


@needs_mounts
def test_a_folder_that_only_one_machine_sees(own):
    report = ("--", "sh", "-c", "echo $(hostname) ${MINE-none}")
    with own.mounted_on("big"):
        result = own.run("--gpus", "1", *report)
        assert (result.stdout, f"in place in {own.path}" in result.stderr) == ("big mine\n", True)

        result = own.run(*EVERYWHERE, *report)
        assert "cannot run in place: on small the folder cannot be entered" in result.stderr.splitlines()[0]
        assert said(result) == ["big mine", "small none"]

        result = own.run("--cwd", ".", "--array", "1-3", *report)
        assert (said(result), "passed over: on small" in result.stderr) == (["big mine"] * 3, True)


@needs_mounts
def test_a_machine_that_loses_the_folder_is_passed_over_until_it_has_it_again(own, cluster, gate):
    first = own.run("--detach", "--no-files", "--", "sh", "-c", gate.hold).stdout.strip()
    with own.mounted_on("small"), own.mounted_on("big"):
        job = own.run("--detach", "--after", first, "--gpus", "1", "--", "touch", "made").stdout.strip()
    gate.open()
    with cluster.server.client() as client:
        wait_for(lambda: client.get(f"/jobs/{job}/tasks/task")["executionInfo"]["requeueCount"], PATIENCE)
    assert "folder" in own("why", job).stdout
    assert (own.names(), list(own.on("big").iterdir())) == (set(), [])
    with own.mounted_on("big"):
        own("wait", job)
    assert own.names() == {"made"}


@needs_mounts
def test_a_hung_mount_holds_up_only_what_needs_it(own, shared, gate):
    first = own.run("--detach", "--no-files", "--", "sh", "-c", gate.hold).stdout.strip()
    with own.mounted_on("big") as mount:
        job = own.run("--detach", "--after", first, "--gpus", "1", "--", "touch", "made").stdout.strip()
        with mount.hung():
            gate.open()
            falling_back = own.start_run("--gpus", "1", "--", "true")
            assert shared.run("--gpus", "1", "--", "hostname").stdout == "big\n"
            assert "on big the folder does not answer" in finish(falling_back).stderr.splitlines()[0]
        own("wait", job)
    wait_for(lambda: own.names() - {"outputs"} == {"made"})


def test_machines_that_were_down_at_submission_are_checked_when_they_come(shared, own, cluster):
    report = ("--", "sh", "-c", "echo $(hostname) ${MINE-none} > made")
    small, big = cluster.hosts["small"], cluster.hosts["big"]
    big.cut_power()
    # Only small can vouch for this one, as the server's host has a copy at its path.
    cluster.server.host.output("mount", "-t", "tmpfs", "none", shared.path)
    vouched = shared.run("--detach", "--cwd", ".", "--gpus", "1", *report).stdout.strip()
    result = own.run("--detach", "--gpus", "1", "--", "true")
    assert "no machine that could take it is up" in result.stderr.splitlines()[0]
    own.on("big").mkdir()
    unseen = own.run("--detach", "--cwd", ".", "--gpus", "1", *report).stdout.strip()
    cluster.power_on(big)
    shared("wait", vouched)
    assert (shared.names(), (shared.files / "made").read_text()) == ({"made"}, "big mine\n")
    assert "cannot be shown to be the same" in own("wait", unseen, status=1).stderr
    assert list(own.on("big").iterdir()) == []

    # With no machine at all, the server's host vouches.
    (shared.files / "below").mkdir()
    cluster.server.host.output("umount", shared.path)
    for host in (small, big):
        host.cut_power()
    result = shared.run("--detach", "--cwd", "below", *report)
    assert "your environment is not sent" in result.stderr
    cluster.power_on(small)
    shared("wait", result.stdout.strip())
    assert [file.read_text() for file in (shared.files / "below").iterdir()] == ["small none\n"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_gang_on_two_machines_has_the_places_that_torchrun_gives_there(shared, cluster, gpus):
    probe = str(PROGRAMS / "torch_probe.py")
    # Only `big` has GPUs, so only the first role can ask for them.
    roles = [{"name": "first", "numTasks": 2, "gpus": gpus}, {"name": "second", "numTasks": 2}]
    task = {"id": "probe", "commandLine": shlex.join([PYTHON, probe])}
    gang = {"framework": "pytorch", "nodes": 2, "roles": roles}
    (shared.files / "job.json").write_text(json.dumps({"cwd": ".", "tasks": [task | {"gang": gang}]}))
    ours = by_rank(shared.run("job.json").stdout)

    master, launchers = ours[0]["MASTER_ADDR"], []
    for name, host in cluster.hosts.items():
        rank = int(host.address != master)
        role = roles[rank]["name"]
        options = f"--nnodes 2 --nproc-per-node 2 --node-rank {rank} --role {role} --master-addr {master}"
        command = ["env", f"--chdir={shared.path}", PYTHON, "-m", "torch.distributed.run", *options.split(), probe]
        devices = {"CUDA_VISIBLE_DEVICES": "0,1" if gpus else ""} if name == "big" else {}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        launchers.append(subprocess.Popen(**host._launch(command, devices), **pipes, text=True))
    assert_same_places(ours, by_rank("".join(finish(each).stdout for each in launchers)), 4)


def test_members_that_run_torchrun_on_two_machines_train_in_one_world(shared):
    torchrun = (PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", "2")
    result = shared.run(*EVERYWHERE, "--framework", "pytorch", "--", *torchrun, PROGRAMS / "torch_trainings.py", "ddp")
    reports = by_rank(result.stdout)
    assert reports == [reports[0] | {"RANK": str(rank), "WORLD_SIZE": "4"} for rank in range(4)]
    assert "never met" not in result.stderr
