import pytest

from batchyard.model.resources import Resources
from batchyard.model.specs.containers import ContainerSettings
from tests.containers.podman import IMAGE
from tests.engines.harness import Machine

LIMIT = 32 * 1024 * 1024
# It doubles a string to 64 MiB.
GREEDY = "cat /proc/self/oom_score_adj; x=x; i=0; while [ $i -lt 26 ]; do x=$x$x; i=$((i + 1)); done; sleep 600; exit"


@pytest.fixture
def machine(podman, tmp_path, monkeypatch):
    for name, value in podman.variables.items():
        monkeypatch.setenv(name, value)
    machine = Machine(tmp_path / "machine")
    machine.start()
    yield machine
    machine.close()


@pytest.mark.parametrize("options", [None, "--memory=1g"], ids=["by the runtime", "by polling"])
def test_a_container_over_its_limit_fails_with_both_numbers(machine, podman, options):
    container = ContainerSettings(image_name=IMAGE, container_run_options=options)
    result = machine.run(GREEDY, container=container, resources=Resources(slots=1, memory=LIMIT))
    details = {detail.name: int(detail.value) for detail in result.failure.details}
    assert (result.failure.code, result.exit_code, result.stopped) == ("OutOfMemory", 137, False)
    assert LIMIT == details["Limit"] <= details["Peak"] == result.usage.peak_memory
    assert machine.output() == "1000\n"
    assert podman.containers() == []


def test_a_container_fails_though_its_command_outlives_the_process_that_ran_out(machine):
    script = f"({GREEDY}); echo done"
    result = machine.run(script, container=ContainerSettings(image_name=IMAGE), resources=Resources(memory=LIMIT))
    assert (result.failure and result.failure.code, result.exit_code) == ("OutOfMemory", 137)
