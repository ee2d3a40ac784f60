"""Snakemake's executor plugin for Slurm, which runs Snakemake again in each job, and once more under `srun`."""

import re
import shutil
from pathlib import Path

import pytest

# Its first look at the queue would come after 40 s.
IMPATIENT = ("--slurm-init-seconds-before-status-checks=1", "--seconds-between-status-checks=1")


@pytest.fixture
def snakemake(shell, server, pytestconfig, tmp_path):
    shutil.copy(Path(__file__).with_name("programs") / "Snakefile", tmp_path)
    command = (pytestconfig.rootpath / ".venv-snakemake/bin/snakemake", "--executor=slurm", "--jobs=2", *IMPATIENT)
    # The Azure plugins are loaded too, and must ask no cloud's metadata address.
    no_probes = {"AZURE_POD_IDENTITY_AUTHORITY_HOST": server.endpoint}
    return lambda *arguments, **options: shell(*command, *arguments, **no_probes, **options).stderr


def test_a_workflow_runs_each_rule_as_a_job(snakemake, accounting, tmp_path):
    jobs = re.findall(r"submitted with SLURM jobid (\d+)", snakemake("total"))
    assert (tmp_path / "total").read_text().split() == ["13", jobs[-1]]
    assert accounting("State", "--jobs", ",".join(jobs)) == [["COMPLETED"]] * 3


@pytest.mark.parametrize("options", [(), ("--slurm-status-command=squeue", "--slurm-pass-command-as-script")])
def test_a_failed_rule_is_reported_with_its_log(snakemake, tmp_path, options):
    assert "SLURM status is: 'FAILED'" in (said := snakemake("never", *options, expect=1))
    assert "Step 9" not in said
    (log,) = tmp_path.glob(".snakemake/slurm_logs/rule_broken/*.log")
    assert "out of tea" in log.read_text().splitlines()
