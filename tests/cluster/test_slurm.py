"""Slurm's commands, typed on the server's host. They are not installed on the machines."""

import json
import shutil
import uuid

import pytest

from tests.cluster.test_gangs import PYTHON, ROOT
from tests.support.cluster import DATA
from tests.support.gangs import PROGRAMS
from tests.support.hosts import DISK, SHARED

COMMANDS = DISK / "bin"
TWO_NODES = "#!/bin/bash\n#SBATCH --nodes=2\n#SBATCH --ntasks-per-node=1\n#SBATCH --output=out\n"


@pytest.fixture(scope="module")
def head(shared_cluster):
    shared_cluster.mend()
    shared_cluster.server.host.output("batchyard", "slurm", "install", COMMANDS)
    return shared_cluster.server.host


@pytest.fixture
def folder(cluster):
    made = cluster.shared / uuid.uuid4().hex[:8]
    made.mkdir()
    return made


@pytest.fixture
def shell(head, folder):
    def run(line, place=SHARED / folder.name):
        return head.run("sh", "-c", f"cd {place} && PATH={COMMANDS}:$PATH && {line}", BATCHYARD_DATA=str(DATA))

    return run


@pytest.fixture
def sbatch(shell, folder):
    """Runs a script on both machines, and returns its exit status and its output."""

    def run(script):
        (folder / "job.sh").write_text(TWO_NODES + script)
        result = shell("sbatch --wait job.sh")
        assert result.stdout.startswith("Submitted batch job"), result.stderr
        return result.returncode, (folder / "out").read_text()

    return run


@pytest.mark.parametrize("framework", ["jax", pytest.param("lightning", marks=pytest.mark.slow)])
def test_a_framework_that_detects_slurm_trains_across_hosts(cluster, sbatch, framework):
    no_probes = "export JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1"
    status, output = sbatch(f"{no_probes}\nsrun {PYTHON} {PROGRAMS / 'slurm_training.py'} {framework}\n")
    assert status == 0, output
    reports = [line.split()[1:] for line in output.splitlines() if line.startswith("trained:")]
    hosts, ranks, weights = map(sorted, zip(*reports, strict=True))
    # Each step halves the distance from 3. Alone, the ranks would reach 1.464 and 2.976.
    assert (hosts, ranks, weights) == (sorted(cluster.hosts), ["0/2", "1/2"], ["2.625"] * 2)


def test_the_commands_work_in_a_task_on_every_machine(cluster, sbatch):
    status, output = sbatch("srun sh -c 'echo $(hostname) $(squeue --noheader --jobs $SLURM_JOB_ID --format %T)'\n")
    assert (status, sorted(output.splitlines())) == (0, [f"{name} RUNNING" for name in sorted(cluster.hosts)])


def test_a_folder_that_the_machines_lack_is_refused(shell):
    result = shell("sbatch --wrap true", place=DISK / "bin")
    assert (result.returncode, result.stdout) == (1, "")
    assert str(DISK / "bin") in result.stderr


@pytest.fixture
def submitit(shell, folder):
    shutil.copy(ROOT / "tests/clients/slurm/programs/with_submitit.py", folder)

    def run(use):
        result = shell(f"{ROOT}/.venv-slurm-clients/bin/python with_submitit.py {use} default")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.mark.slow
def test_submitit_runs_tasks_on_both_machines(cluster, submitit):
    tasks = submitit("two_nodes")["results"]
    assert sorted(task["host"] for task in tasks) == sorted([*cluster.hosts] * 2)
    assert all(task["is_on_its_node"] for task in tasks)


@pytest.mark.slow
def test_submitit_requeues_a_job_whose_other_rank_ignores_sigterm(submitit):
    job = submitit("preemption_on_two_nodes")
    assert job == {"results": [{"epochs": 2, "restarts": "1"}] * 2, "state": "COMPLETED"}
