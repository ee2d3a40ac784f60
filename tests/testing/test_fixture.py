"""The fixture and the context manager, as a user's own pytest run or script meets them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from batchyard.testing import Batchyard
from tests.sdk15.builders import Journal, Scene, task
from tests.support.processes import is_alive
from tests.support.sdk import batch_client

CHECKOUT = Path(__file__).parents[2]

FAILING = """
from azure.batch import BatchClient, models
from azure.core.credentials import AzureNamedKeyCredential

def test_with_an_account(batchyard):
    client = BatchClient(batchyard.endpoint, AzureNamedKeyCredential(batchyard.account, batchyard.key))
    client.create_pool(models.BatchPoolCreateOptions(id="pool", target_dedicated_nodes=1))
    for job, pool in ("fit", "pool"), ("plot", "typo"):
        client.create_job(models.BatchJobCreateOptions(id=job, pool_info=models.BatchPoolInfo(pool_id=pool)))
        client.create_task(job, models.BatchTaskCreateOptions(id="one", command_line="cat data.csv"))
    batchyard.advance(0, patience=30)
    assert False

def test_without():
    assert False
"""


def python(directory, *arguments):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    return subprocess.run([sys.executable, *arguments], cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_the_example_the_manual_and_a_failing_test_run_under_xdist(tmp_path):
    shutil.copytree(CHECKOUT / "examples/azure-sdk", tmp_path, dirs_exist_ok=True)
    shutil.copytree(CHECKOUT / "examples/azure-blobs", tmp_path, dirs_exist_ok=True)
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/guides/testing.md").read_text(), re.DOTALL)
    for number, block in enumerate(blocks):
        (tmp_path / f"test_manual_{number}.py").write_text(block)
    (tmp_path / "test_failing.py").write_text(FAILING)

    output = python(tmp_path, "-m", "pytest", "-n", "2").stdout

    assert f" 2 failed, {len(blocks) + 3} passed in " in output, output
    (section,) = re.findall(r"-+ Batchyard -+\n(.*?)\n[_=]{3}", output, re.DOTALL)
    assert "Job fit is active: 0 waiting, 0 running, 0 succeeded, 1 failed" in section
    assert "| cat: data.csv: No such file or directory" in section
    assert "There is no pool typo" in section


def test_a_run_that_does_not_use_the_fixture_loads_next_to_nothing(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    ours = {name for name in sys.modules if name.startswith(('batchyard.', 'msgspec', 'uv', 'starlette'))}\n"
        "    assert ours == {'batchyard.testing', 'batchyard.testing.account', 'batchyard.testing.plugin'}\n"
    )
    result = python(tmp_path, "-c", "import batchyard, pytest; raise SystemExit(pytest.main(['-W', 'error']))")

    assert result.returncode == 0, result.stdout + result.stderr


def test_the_context_manager_needs_no_pytest(tmp_path):
    script = "import sys\nsys.modules['pytest'] = None\nfrom batchyard.testing import *\nwith Batchyard(): print('up')"
    result = python(tmp_path, "-W", "error", "-c", script)

    assert (result.returncode, result.stdout, result.stderr) == (0, "up\n", "")


def test_the_end_of_the_block_leaves_nothing_behind(tmp_path, monkeypatch, unique_id):
    journal, scratch = Journal(tmp_path / "journal"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setenv("AZURE_BATCH_ACCOUNT", "production")
    monkeypatch.delenv("AZURE_BATCH_ACCESS_KEY", raising=False)
    children = set(psutil.Process().children())

    with Batchyard() as yard, batch_client(yard) as batch:
        assert yard.environment.items() <= os.environ.items()
        script = f"mkdir -p a/b; chmod 500 a; setsid sleep 600 & {journal.note('$$ $!')}; wait"
        Scene(batch, unique_id).job().add(task("long", script))
        pids = [int(pid) for pid in journal.wait(1)[0].split()]
        assert list(scratch.iterdir())

    assert not any(map(is_alive, pids))
    assert set(psutil.Process().children()) <= children
    assert list(scratch.iterdir()) == []
    assert (os.environ["AZURE_BATCH_ACCOUNT"], os.environ.get("AZURE_BATCH_ACCESS_KEY")) == ("production", None)
    with pytest.raises(RuntimeError, match="not running"):
        yard.advance(1)


def test_an_ordinary_server_does_not_even_load_the_controls(tmp_path):
    """Every module is imported, so a route or flag that led to a control would bring its code along."""
    script = (
        "import importlib, pkgutil, sys\n"
        "for name in 'api', 'cli', 'server', 'service':\n"
        "    package = importlib.import_module(f'batchyard.{name}')\n"
        "    for module in pkgutil.walk_packages(package.__path__, f'{package.__name__}.'):\n"
        "        if module.name != 'batchyard.server.cluster':\n"
        "            importlib.import_module(module.name)\n"
        "print(*sys.modules)"
    )
    result = python(tmp_path, "-c", script)

    loaded = set(result.stdout.split())
    assert {"batchyard.api.routes", "batchyard.core.pools.node_operations"} <= loaded, result.stderr
    assert not {"batchyard.testing", "batchyard.core.pools.faults"} & loaded
