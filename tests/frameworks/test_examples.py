"""Each example, run as its job file says. Most scripts compare their weights with one process's."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.background import stop_background

ROOT = Path(__file__).parents[2]
SPEAKERS = {
    "jax/job.yaml": ["process 0 of 2", "process 1 of 2"],
    "pytorch/job.yaml": ["rank 0 of 2", "rank 1 of 2"],
    "tensorflow/job.yaml": ["worker 0 of 2", "worker 1 of 2"],
    "tensorflow/hosted.yaml": ["worker 0 of 2", "worker 1 of 2"],
    "tensorflow/evaluator.yaml": ["evaluator 0", "worker 0 of 2", "worker 1 of 2"],
    "tensorflow/parameter-server.yaml": ["chief, with weights on /job:ps/replica:0/task:0/device:CPU:0"],
}
FINE_TUNING = "huggingface/job.yaml"


def run_example(example, folder, *flags, **variables):
    """Return the standard output and error of a run that succeeds."""
    # Tasks take the submitter's PATH, so this is their python3.
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "TMPDIR": str(folder), **variables}
    command = [sys.executable, "-m", "batchyard", "run", "--data", folder / "data", *flags, f"examples/{example}"]
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            output, errors = run.communicate()
        finally:
            run.kill()
            stop_background(folder / "data")

    assert run.returncode == 0, errors
    assert "never met" not in errors
    return output, errors


def test_every_example_with_a_gang_is_listed_here():
    files = (file for file in ROOT.glob("examples/*/*.yaml") if "framework:" in file.read_text())
    assert {str(file.relative_to(ROOT / "examples")) for file in files} == {*SPEAKERS, FINE_TUNING}


@pytest.mark.parametrize("example", SPEAKERS)
def test_the_example_learns_what_one_process_does(example, tmp_path):
    output, _ = run_example(example, tmp_path)
    reports = re.findall(r"^\[.*?\] (.+): loss (\S+) -> (\S+), as in one process$", output, re.MULTILINE)
    assert sorted(speaker for speaker, _, _ in reports) == SPEAKERS[example]
    assert all(float(after) < float(before) / 5 for _, before, after in reports)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_fine_tuning_example_is_killed_and_resumes(tmp_path):
    """It needs its model in Hugging Face's cache, where `make test-frameworks` puts it."""
    from huggingface_hub.constants import HF_HUB_CACHE

    flags = "--output-dir", tmp_path / "outputs"
    output, errors = run_example(FINE_TUNING, tmp_path, *flags, HF_HUB_CACHE=HF_HUB_CACHE, HF_HUB_OFFLINE="1")
    assert "/job:worker/task:1" in errors.partition("Try 1 of task train failed")[2].partition("\n")[0], errors
    assert sorted(re.findall(r"rank (\d) of 2 starts from checkpoints/checkpoint-20\b", output)) == ["0", "1"], output
    assert float(re.search(r"accuracy on new words: (\d\.\d+)", output)[1]) >= 0.9, output
    (model,) = (tmp_path / "outputs").glob("*/train/*")
    assert {"config.json", "model.safetensors", "tokenizer.json"} <= {file.name for file in model.iterdir()}


@pytest.mark.slow
def test_the_fine_tuning_example_passes_over_half_written_checkpoints(tmp_path):
    import torch

    last_whole_checkpoint = runpy.run_path(str(ROOT / "examples/huggingface/train.py"))["last_whole_checkpoint"]
    assert last_whole_checkpoint(tmp_path / "none") is None
    for step in (9, 10, 11, 12, 13):
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        (folder / "trainer_state.json").write_text("{}")
        for rank in (0, 1):
            torch.save(torch.get_rng_state(), folder / f"rng_state_{rank}.pth")
    # Rank 1's machine was lost, which is no reason to lose the progress too.
    (tmp_path / "checkpoint-10/rng_state_1.pth").unlink()
    os.truncate(tmp_path / "checkpoint-11/rng_state_1.pth", 4096)
    os.truncate(tmp_path / "checkpoint-12/trainer_state.json", 1)
    (tmp_path / "checkpoint-13/trainer_state.json").unlink()
    assert last_whole_checkpoint(tmp_path) == str(tmp_path / "checkpoint-10")
