"""`batchyard slurm install` and `uninstall`."""

import os
import subprocess

import pytest
from click.testing import CliRunner

from batchyard.cli.commands.slurm import group
from batchyard.slurm.errors import SlurmError
from batchyard.slurm.install import install, uninstall
from batchyard.slurm.main import COMMANDS


def test_the_commands_run_from_any_surroundings_and_can_be_renewed_and_removed(tmp_path, monkeypatch):
    folder = tmp_path / "my bin"
    monkeypatch.setenv("PATH", str(folder))
    for _ in range(2):
        result = CliRunner().invoke(group, ["install", str(folder)])
        assert result.exit_code == 0
        assert "Warning" not in result.output
    assert sorted(os.listdir(folder)) == sorted(COMMANDS)
    assert subprocess.check_output([folder / "sinfo", "-V"], env={"PYTHONHOME": "/none"}).startswith(b"slurm 22.05")
    (folder / "srun").write_text("mine")
    assert len(uninstall(folder)) == len(COMMANDS) - 1
    assert os.listdir(folder) == ["srun"]


@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("mine"), lambda path: path.symlink_to("gone"), os.mkfifo]
)
def test_no_file_is_replaced_and_then_nothing_is_installed(tmp_path, make):
    make(tmp_path / "sacct")
    with pytest.raises(SlurmError, match="already has sacct"):
        install(tmp_path)
    assert os.listdir(tmp_path) == ["sacct"]


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SlurmError, match="cannot write to"):
        install(tmp_path / "file/bin")


@pytest.mark.parametrize(
    ("path", "warning"),
    [("ours:real", "now shadow"), ("real:ours", "comes first"), ("real", "would shadow"), ("", "not on your PATH")],
)
def test_it_warns_of_a_real_slurm(tmp_path, monkeypatch, path, warning):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/squeue").touch(0o755)
    monkeypatch.setenv("PATH", ":".join(str(tmp_path / name) for name in path.split(":")))
    assert warning in install(tmp_path / "ours")[-1]
