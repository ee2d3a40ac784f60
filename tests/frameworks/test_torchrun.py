"""A script gives the same result as a gang as under the real torchrun."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.gangs import PROGRAMS
from tests.support.server import ServerProcess
from tests.support.torchrun import assert_same_places, by_rank

PROBE, TRAININGS = str(PROGRAMS / "torch_probe.py"), str(PROGRAMS / "torch_trainings.py")
TORCHRUN = (sys.executable, "-m", "torch.distributed.run")
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def gpu_server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("gpus") / "data", "--gpus", "4") as running:
        yield running


@pytest.fixture
def call(tmp_path):
    def call(*command, fails=False, **variables):
        variables |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert bool(result.returncode) == fails, result.stderr
        return result

    return call


@pytest.fixture
def torchrun(call):
    def torchrun(*arguments, **variables):
        options = ("--nproc-per-node", "2", "--local-addr", "127.0.0.1")
        return by_rank(call(*TORCHRUN, *options, *arguments, GLOO_SOCKET_IFNAME="lo", **variables).stdout)

    return torchrun


@pytest.fixture
def gang(call, server, gpu_server):
    def gang(*command, gpus=None, meets=True, fails=False):
        flags = ["--gang", "2", "--framework", "pytorch", *(["--gpus", str(gpus)] if gpus else [])]
        environment = (gpu_server if gpus else server).environment
        result = call(sys.executable, "-m", "batchyard", "run", *flags, "--", *command, fails=fails, **environment)
        if fails:
            return result.stderr
        assert ("never met" not in result.stderr) == meets, result.stderr
        return by_rank(result.stdout)

    return gang


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_member_has_the_variables_devices_and_directory_of_a_worker_of_torchrun(gang, torchrun, gpus):
    theirs = torchrun(PROBE, **({"CUDA_VISIBLE_DEVICES": "0,1"} if gpus else {}))
    assert_same_places(gang("python", PROBE, gpus=gpus, meets=False), theirs, 2)


@pytest.mark.parametrize(
    "libraries", ["ddp fsdp", pytest.param("accelerate trainer lightning", marks=pytest.mark.slow)]
)
def test_the_weights_are_those_of_torchrun(gang, torchrun, libraries):
    ours = gang("python", TRAININGS, *libraries.split())
    # Under torchrun, accelerate must be told that there is no GPU.
    assert ours == torchrun(TRAININGS, *libraries.split(), ACCELERATE_USE_CPU="true")
    assert ours[0] | {"RANK": "1"} == ours[1]


def test_lightnings_bare_trainer_takes_members_with_a_gpu_each_for_one_training(gang):
    reports = gang("python", TRAININGS, "lightning_on_gpus", gpus=1, meets=False)
    assert [each["lightning_on_gpus"] for each in reports] == [[2, 0, 0, 0], [2, 1, 1, 1]]


def test_members_that_run_torchrun_train_in_one_world(gang):
    reports = gang("sh", "-c", f"torchrun --nproc-per-node 2 {shlex.quote(TRAININGS)} ddp")
    assert reports == [reports[0] | {"RANK": str(rank), "WORLD_SIZE": "4"} for rank in range(4)]


@pytest.mark.parametrize("options", [[], pytest.param(["--num_processes", "2"], marks=pytest.mark.slow)])
def test_members_that_run_accelerate_launch_on_cpus_train_in_one_world(gang, options):
    reports = gang("accelerate", "launch", *options, TRAININGS, "accelerate")
    assert reports == [reports[0] | {"RANK": str(rank), "WORLD_SIZE": "2"} for rank in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "each"),
    [(TORCHRUN, 1), (("accelerate", "launch", "--multi_gpu", "--num_processes", "2"), 2)],
    ids=["torchrun", "accelerate"],
)
def test_launchers_with_gpus_form_one_world_in_which_each_worker_has_its_own(gang, launcher, each):
    reports = gang(*launcher, PROBE, gpus=each)
    assert [(int(one["RANK"]), int(one["WORLD_SIZE"])) for one in reports] == [(n, 2 * each) for n in range(2 * each)]
    assert len({one["CUDA_VISIBLE_DEVICES"].split(",")[int(one["LOCAL_RANK"])] for one in reports}) == 2 * each


@pytest.mark.slow
def test_members_that_each_run_a_standalone_torchrun_are_said_never_to_have_met(gang):
    reports = gang("torchrun", "--standalone", PROBE, meets=False)
    assert [each["WORLD_SIZE"] for each in reports] == ["1", "1"]


def test_a_torchrun_inside_a_script_has_its_members_gpu_in_one_world(gang, tmp_path):
    (tmp_path / "train.sh").write_text(f"torchrun {shlex.quote(PROBE)} --standalone")
    reports = gang("bash", "train.sh", gpus=1)
    assert [(each["WORLD_SIZE"], each["LOCAL_RANK"]) for each in reports] == [("2", "0")] * 2
    assert [each["CUDA_VISIBLE_DEVICES"] for each in reports] == ["0", "1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("python -m torch.distributed.run --nproc_per_node 1 --standalone", "Remove --standalone"),
        pytest.param("PYTHONPATH=. torchrun", "would take the GPU of another member", marks=pytest.mark.slow),
    ],
)
def test_a_torchrun_inside_a_script_that_cannot_work_fails_with_the_cause(gang, tmp_path, line, cause):
    (tmp_path / "train.sh").write_text(f"{line} {shlex.quote(PROBE)}")
    assert cause in gang("bash", "train.sh", gpus=1, fails=True)


def test_a_members_own_sitecustomize_still_runs(gang, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['TORCH_MARK'] = 'ran'")
    reports = gang("sh", "-c", f"PYTHONPATH=$PYTHONPATH:$PWD python {shlex.quote(PROBE)}", meets=False)
    assert [each["TORCH_MARK"] for each in reports] == ["ran"] * 2
