"""Real programs save before a planned stop, and TensorFlow's parameter servers end with their chief."""

import sys

import pytest

from tests.support.gangs import PATIENCE, PROGRAMS, command_line
from tests.support.waiting import wait_for


def roles(*names):
    return [{"name": name, "numTasks": 1} for name in names]


def cancel(gang):
    gang.client.request("POST", f"{gang.route}/terminate")


def limit_time(gang):
    """To less than it has had."""
    gang.client.request("PUT", gang.route, body={"constraints": {"maxWallClockTime": "PT1S"}})


def test_a_slow_handler_saves_at_a_time_limit_though_its_peer_has_exited(start_gang, tmp_path):
    gang = start_gang("pytorch", 2, line=command_line("slow_saver.py", tmp_path, 4), gracePeriod="PT30S")
    gang.await_training()
    limit_time(gang)
    assert gang.await_files("saved") == ["whole", "whole"]
    assert "time limit" in gang.await_failure()["message"]


@pytest.mark.slow
def test_torchrun_lets_its_workers_save_for_longer_than_its_own_30_seconds(start_gang, tmp_path):
    torchrun = f"{sys.executable} -m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
    gang = start_gang("none", 1, line=f"{torchrun} {PROGRAMS / 'slow_saver.py'} {tmp_path} 32", gracePeriod="PT2M")
    wait_for(lambda: len(list(tmp_path.glob("*.pid"))) == 2, PATIENCE)
    limit_time(gang)
    assert gang.await_failure()["code"] == "TaskEnded"
    assert (tmp_path / "1.saved").read_text() == "whole"


@pytest.mark.slow
def test_jax_saves_one_step_at_a_time_limit(start_gang, tmp_path):
    gang = start_gang("jax", 2, line=command_line("jax_preemptible.py", tmp_path), gracePeriod="PT1M")
    gang.await_training()
    limit_time(gang)
    assert len(set(gang.await_files("saved"))) == 1
    assert "time limit" in gang.await_failure()["message"]


@pytest.mark.slow
def test_tensorflow_s_preemption_handler_saves_one_step_at_a_time_limit(start_gang, tmp_path):
    gang = start_gang("tensorflow", 2, line=command_line("tensorflow_preemptible.py", tmp_path), gracePeriod="PT1M")
    gang.await_training()
    limit_time(gang)
    assert len(set(gang.await_files("saved"))) == 1
    assert gang.await_failure()["code"] == "TaskEnded"
    assert list(tmp_path.glob("ckpt/*.index"))


@pytest.mark.slow
def test_parameter_server_training_ends_with_its_chief_and_evaluator(start_gang, tmp_path):
    line = command_line("tensorflow_preemptible.py", tmp_path, "finishes")
    gang = start_gang("tensorflow", line=line, roles=roles("chief", "worker", "ps", "evaluator"))
    assert gang.await_end()["result"] == "success"
    assert (tmp_path / "evaluated").read_text() == "1.0"


@pytest.mark.slow
def test_a_chief_that_is_cancelled_can_still_read_its_parameter_servers(start_gang, tmp_path):
    line = command_line("tensorflow_preemptible.py", tmp_path)
    gang = start_gang("tensorflow", line=line, roles=roles("chief", "worker", "ps"), gracePeriod="PT1M")
    wait_for((tmp_path / "0.pid").exists, PATIENCE)
    cancel(gang)
    assert gang.await_failure()["code"] == "TaskEnded"
    assert list(tmp_path.glob("ckpt/chief-*.index"))
