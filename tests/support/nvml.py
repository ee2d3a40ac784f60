"""Builds fake_nvml.c as libnvidia-ml, for the processes that a test starts."""

import shutil
import subprocess
from pathlib import Path

import pytest


class FakeNvml:
    def __init__(self, folder, monkeypatch):
        if not shutil.which("gcc"):
            pytest.skip("the fake GPU driver needs gcc")
        folder.mkdir()
        self.folder = folder
        source, library = Path(__file__).with_name("fake_nvml.c"), folder / "libnvidia-ml.so.1"
        subprocess.run(["gcc", "-shared", "-fPIC", f'-DSTATE="{folder}"', "-o", library, source], check=True)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")

    def use(self, *users):
        """Each is a GPU's index, a process id, bytes and a percentage."""
        (self.folder / "processes").write_text("".join(" ".join(map(str, user)) + "\n" for user in users))

    @property
    def calls(self):
        path = self.folder / "calls"
        return path.read_text().split() if path.exists() else []
