"""What cannot be tried without GPUs."""

import pytest

from batchyard.agent.containers.container_options import create_options, variable_options
from batchyard.agent.containers.runtimes import Runtime
from batchyard.agent.errors import RefusalError
from batchyard.model.specs.containers import ContainerSettings

PLACE = {
    "AZ_BATCH_NODE_ROOT_DIR": "/node",
    "AZ_BATCH_TASK_DIR": "/node/task",
    "AZ_BATCH_TASK_WORKING_DIR": "/node/task/wd",
}
GPUS = {"CUDA_VISIBLE_DEVICES": "2,5", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [("docker", ['--gpus="device=2,5"']), ("podman", ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=5"])],
)
def test_a_container_gets_only_its_own_gpus(runtime, expected):
    options = create_options(Runtime(None, runtime), ContainerSettings(image_name="x"), PLACE | GPUS, None)
    assert [option for option in options if "gpu" in option] == expected


def test_gpus_are_numbered_as_the_container_sees_them(tmp_path):
    variable_options(tmp_path, GPUS)
    assert "CUDA_VISIBLE_DEVICES=0,1\n" in (tmp_path / "variables").read_text()


def test_no_variable_of_a_task_steers_the_runtime(tmp_path):
    assert variable_options(tmp_path, {"DOCKER_HOST": "one line"})[1] == {}
    with pytest.raises(RefusalError, match="DOCKER_HOST"):
        variable_options(tmp_path, {"DOCKER_HOST": "two\nlines"})
