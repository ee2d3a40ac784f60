"""Batchyard works where it is installed, with no checkout in reach. `make test-install` runs these."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.background import background_servers, stop_background

CHECKOUT = Path(__file__).parents[2]

pytestmark = pytest.mark.timeout(600)


def built_wheel(directory):
    # `build` makes the wheel from the source archive, which checks that too.
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, CHECKOUT], check=True)
    (wheel,) = directory.glob("*.whl")
    return wheel


def git_url(_directory):
    return f"git+{CHECKOUT.as_uri()}"


def dashboard_files(package):
    static = package / "web/static"
    return {path.relative_to(static).as_posix() for path in static.rglob("*") if path.is_file()}


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_batchyard_runs_a_command_a_job_file_and_a_test(source, tmp_path, request):
    usual = tmp_path / ".local/share/batchyard"
    request.addfinalizer(lambda: stop_background(usual))
    venv.create(tmp_path / "venv", with_pip=True)
    programs = tmp_path / "venv" / "bin"
    install = [programs / "pip", "install", "--quiet", "--constraint", CHECKOUT / "constraints/batchyard.txt"]
    subprocess.run([*install, source(tmp_path / "dist")], check=True, cwd=tmp_path)
    (package,) = (tmp_path / "venv").glob("lib/python*/site-packages/batchyard")
    assert dashboard_files(package) == dashboard_files(CHECKOUT / "src/batchyard")
    assert "vendor/xterm/LICENSE.txt" in dashboard_files(package)
    (tmp_path / "job.yaml").write_text("tasks:\n  - commandLine: echo hi\n")

    def batchyard(*arguments):
        environment = {"PATH": os.defpath, "HOME": str(tmp_path)}
        command = [programs / "batchyard", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    for arguments in (["--", "echo", "hi"], ["job.yaml"]):
        result = batchyard("run", *arguments)
        assert (result.returncode, result.stdout) == (0, "hi\n"), result.stderr
    assert len(background_servers(usual)) == 1
    assert batchyard("stop").returncode == 0
    assert background_servers(usual) == []

    if source is built_wheel:
        subprocess.run([*install, "pytest"], check=True, cwd=tmp_path)
        (tmp_path / "test_it.py").write_text("def test_it(batchyard):\n    batchyard.advance(60)\n")
        subprocess.run([programs / "pytest", "test_it.py"], check=True, cwd=tmp_path, env={"PATH": os.defpath})
    else:
        # The versions that Microsoft's samples pin. Our constraints would name another.
        for version in ("12.8.1", "1.4.0"):
            subprocess.run([programs / "pip", "install", "--quiet", f"azure-storage-blob=={version}"], check=True)
            subprocess.run([programs / "pip", "check"], check=True)
            result = batchyard("run", "--", "echo", "hi")
            assert (result.returncode, result.stdout) == (0, "hi\n"), result.stderr
            assert batchyard("stop").returncode == 0
