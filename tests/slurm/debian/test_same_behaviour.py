"""The scenes of scenes.sh, on Debian's Slurm and on Batchyard. Run it under tests/support/slurm.sh."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.account import install_commands, prepare, serving

SCENES = Path(__file__).with_name("scenes.sh")
# Ids have five digits on both sides, so that no other number is taken for one.
SKIPPED_IDS = 10_000
PARTITION = "main"


def cases():
    for function, slow, name in re.findall(r"^((slow_)?scene_(\w+))\(\)", SCENES.read_text(), re.MULTILINE):
        yield pytest.param(function, id=name, marks=[pytest.mark.slow] if slow else [])


def play(scene, folder, variables):
    folder.mkdir()
    environment = {"PATH": "/usr/bin", "HOME": str(folder), "SBATCH_PARTITION": PARTITION, "SLURM_PARTITION": PARTITION}
    played = subprocess.run(
        ["bash", "-c", f'. "$0"; {scene}; echo the end', SCENES],
        cwd=folder,
        env=environment | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=200,
    )
    return comparable(played.stdout.replace(str(folder), "FOLDER"))


def comparable(text):
    """Ids are numbered as they appear. Slurm picks either node, and both of Batchyard's are on one host."""
    ids = {}
    text = re.sub(r"(?<!\d)1\d{4}(?!\d)", lambda found: ids.setdefault(found[0], f"<id{len(ids)}>"), text)
    return re.sub(r"node[12]\b", "nodeN", text)


@pytest.fixture(scope="module")
def slurm(request, tmp_path_factory):
    """Slurm mostly waits, so it plays all the chosen scenes at once."""
    assert os.environ.get("NODE_CPUS"), "run `make test-slurm`"
    root = tmp_path_factory.mktemp("slurm")
    scenes = [item.callspec.params["scene"] for item in request.session.items if "scene" in item.fixturenames]
    with ThreadPoolExecutor(len(scenes)) as threads:
        yield {scene: threads.submit(play, scene, root / scene, {}) for scene in scenes}


@pytest.fixture(scope="module")
def batchyard(tmp_path_factory):
    root = tmp_path_factory.mktemp("batchyard")
    install_commands(root / "bin")
    variables = {"PATH": f"{root / 'bin'}:/usr/bin", "BATCHYARD_DATA": str(root / "data")}
    with serving(root / "data") as (_, client):
        prepare(client, PARTITION, slots=int(os.environ["NODE_CPUS"]), nodes=2)
        play(f"sbatch --hold --array=1-{SKIPPED_IDS} --wrap true", root / "skip", variables)
        client.request("DELETE", "/jobs/1")
        yield lambda scene: play(scene, root / scene, variables)


@pytest.mark.parametrize("scene", list(cases()))
def test_both_print_the_same(scene, slurm, batchyard):
    ours, theirs = batchyard(scene), slurm[scene].result()

    assert theirs.endswith("\nthe end\n"), theirs
    assert ours == theirs
