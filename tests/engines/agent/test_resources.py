"""Usage, free disk, and what happens to users and containers that a machine cannot provide."""

import shutil
import sys

from batchyard.model.protocol.messages import Measure, Owner, Resync, Stop
from batchyard.model.settings import AgentSettings
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.times import SECOND
from tests.support.waiting import wait_for

MEGABYTE = 1024 * 1024


def test_usage_includes_descendants(machine):
    program = "import time\nheld = b'x' * (150 << 20)\nwhile time.process_time() < 0.2: pass\nprint(1)"
    usage = machine.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, program]).usage
    assert usage.user_time + usage.kernel_time >= 0.19 * SECOND
    assert 150 * MEGABYTE < usage.peak_memory < 200 * MEGABYTE
    assert usage.read_operations > 0


def test_a_small_command_is_not_charged_the_agents_memory(machine):
    assert 0 < machine.run(["true"]).usage.peak_memory < 5 * MEGABYTE


def test_a_stopped_launch_has_usage_too(machine):
    order = machine.launch("echo $$ > pids; exec sleep 600")
    machine.pids(1)
    machine.send(Stop(order=order))
    assert (machine.result(order).exit_code, machine.result(order).usage.peak_memory > 0) == (143, True)


def test_the_machine_is_measured(machine):
    machine.send(Measure())
    (host_metrics,) = wait_for(lambda: machine.host_metrics)
    assert 0 < host_metrics.busy_cpu_seconds <= host_metrics.total_cpu_seconds
    assert host_metrics.memory_bytes > 0


def test_a_shortage_is_reported_is_in_hello_and_ends_with_the_limit(unstarted, tmp_path):
    limit = 2 * shutil.disk_usage(tmp_path).total
    unstarted.settings = AgentSettings(least_free_bytes=limit)
    unstarted.start()
    (shortage,) = wait_for(lambda: unstarted.shortages)
    assert shortage.code == "DiskFull"
    assert f"{limit:,}" in shortage.message
    assert str(unstarted.directory) in shortage.message
    unstarted.settings = AgentSettings(least_free_bytes=7)
    unstarted.send(Resync())
    wait_for(lambda: unstarted.shortages == [shortage, None] and len(unstarted.hellos) == 2)
    assert unstarted.hellos[-1].shortage == shortage
    unstarted.run("echo $AZ_BATCH_TASK_RESERVED_EPHEMERAL_DISK_SPACE_BYTES")
    assert unstarted.output() == "7\n"


def test_a_schedules_directory_goes_with_its_last_job(machine):
    for number in (1, 2):
        machine.run("true", directory=f"workitems/nightly/job-{number}/task")
    machine.carry_out(machine.clear_order("workitems/nightly/job-1", remove=True))
    assert (machine.root / "workitems/nightly/job-2/task").exists()
    machine.carry_out(machine.clear_order("workitems/nightly/job-2", remove=True))
    assert list((machine.root / "workitems").iterdir()) == []


def test_an_unknown_task_user_fails_all_but_elevated_tasks(unstarted):
    unstarted.settings = AgentSettings(task_user="no-such-person")
    unstarted.start()
    assert "'no-such-person': this machine has no such user" in unstarted.run("true").failure.message
    assert unstarted.run("true", owner=Owner.AGENT).exit_code == 0


def test_a_task_user_that_cannot_be_used_is_refused(unstarted):
    """Root's agent finds the test's directory closed to others, and anyone else's may not change users."""
    unstarted.settings = AgentSettings(task_user="nobody")
    unstarted.start()
    result = unstarted.run("true")
    assert (result.failure.code, result.exit_code) == ("TaskUserUnavailable", None)


def test_a_client_without_an_engine_is_no_runtime(unstarted, tmp_path, monkeypatch):
    client = tmp_path / "docker"
    client.write_text("#!/bin/sh\necho 'no daemon here' >&2\nexit 1\n")
    client.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    unstarted.start()
    result = unstarted.run([], container=ContainerSettings(image_name="localhost/any"))
    assert (result.failure.code, result.exit_code) == ("ContainerRuntimeUnavailable", None)
    assert "`docker info` failed: no daemon here. There is no podman" in result.failure.message
