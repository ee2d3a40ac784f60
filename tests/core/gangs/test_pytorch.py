"""The ranks and the devices of a PyTorch gang's members."""

import pytest

from batchyard.agent.launch.pytorch import fit_to_machine
from batchyard.model.specs.fields import EnvironmentSetting
from batchyard.model.specs.gangs import Framework, Role
from batchyard.model.specs.pools import FillType
from tests.core.yard import gang_of


def start(yard, *roles, nodes=1, gpus=None, framework=Framework.PYTORCH, **settings):
    """Returns a function that gives each member's value of a variable."""
    yard.fit_gpus(4)
    yard.add_pool(nodes=nodes, slots=4, policy={"node_fill_type": FillType.SPREAD})
    yard.add_job()
    gang = gang_of(*roles, framework=framework)
    yard.add_tasks("train", gang=gang, **({"gpus": gpus} if gpus else {}), **settings)
    launches = [yard.process(f"train/{rank}").launch for rank in range(yard.task("train").gang.size)]
    return lambda name: [launch.environment.get(name) for launch in launches]


def test_a_nodes_ranks_are_consecutive_though_the_pool_spreads(yard):
    values = start(yard, 4, nodes=2)
    assert values("GROUP_RANK") == ["0", "0", "1", "1"]
    assert values("LOCAL_RANK") == ["0", "1", "0", "1"]


def test_a_nodes_ranks_are_consecutive_across_roles_of_different_sizes(yard):
    assert start(yard, 4, Role(name="large", num_tasks=1, required_slots=2), nodes=2)("GROUP_RANK") == list("00011")


@pytest.mark.parametrize("nodes", [1, 3])
def test_members_with_a_gpu_each_see_all_on_their_machine_and_the_local_rank_picks_their_own(yard, nodes):
    values = start(yard, 3, gpus=1, nodes=nodes)
    assert values("CUDA_VISIBLE_DEVICES") == ["0,1,2"] * 3
    assert values("LOCAL_RANK") == ["0", "1", "2"]
    assert values("LOCAL_WORLD_SIZE") == ["3"] * 3
    assert [member.gpus for member in yard.task("train").gang.members] == [("0",), ("1",), ("2",)]
    assert not yard.process("train/0").launch.may_need_cpus


@pytest.mark.parametrize(("gpus", "seen"), [(2, ["0,1", "2,3"]), (0.5, ["0", "0"])])
def test_a_member_with_several_gpus_or_a_share_is_a_host_of_its_own_in_the_same_world(yard, gpus, seen):
    values = start(yard, 2, gpus=gpus)
    assert values("CUDA_VISIBLE_DEVICES") == seen
    assert (values("LOCAL_RANK"), values("RANK"), values("WORLD_SIZE")) == (["0", "0"], ["0", "1"], ["2", "2"])


def test_a_launcher_sees_only_its_own_gpu(yard):
    values = start(yard, 2, Role(name="launcher", num_tasks=2, command_line="sh -c 'torchrun x.py'"), gpus=1)
    assert values("CUDA_VISIBLE_DEVICES") == ["0,1", "0,1", "2", "3"]


def test_members_of_other_frameworks_see_only_their_own_gpus(yard):
    assert start(yard, 2, gpus=1, framework=Framework.JAX)("CUDA_VISIBLE_DEVICES") == ["0", "1"]


@pytest.mark.parametrize(
    ("theirs", "file", "expected"),
    [
        ({}, "dev/null", "true"),
        ({"ACCELERATE_USE_CPU": "false"}, "dev/null", "false"),
        ({"HIP_VISIBLE_DEVICES": "3"}, "dev/null", None),
        ({}, "dev/kfd", None),
        ({"ACCELERATE_USE_CPU": "true"}, "dev/kfd", "true"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "dev/nvidia0", "true"),
        ({}, "sys/bus/pci/drivers/habanalabs/0000:19:00.0", None),
        ({}, "sys/bus/pci/drivers/xe/0000:03:00.0", None),
        ({}, "sys/bus/pci/drivers/i915/0000:00:02.0", "true"),
        ({}, "sys/bus/pci/devices/0000:00:04.0/device=0x0063", None),
        ({}, "sys/bus/pci/devices/0000:00:04.0/device=0x0042", "true"),
    ],
)
def test_accelerate_is_told_to_use_cpus_unless_the_user_or_the_machine_says_otherwise(
    yard, tmp_path, theirs, file, expected
):
    name, _, content = file.partition("=")
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(content)
    (tmp_path / name).with_name("vendor").write_text("0x1ae0\n")
    settings = tuple(EnvironmentSetting(name=name, value=value) for name, value in theirs.items())
    yard.add_pool(nodes=1, slots=2)
    yard.add_job()
    gang = gang_of(
        1, Role(name="launcher", num_tasks=1, command_line="accelerate launch x.py"), framework=Framework.PYTORCH
    )
    yard.add_tasks("train", gang=gang, environment_settings=settings)
    launch = yard.process("train/1").launch
    environment = dict(launch.environment)
    arguments = fit_to_machine(launch, environment, tmp_path)
    assert environment.get("ACCELERATE_USE_CPU") == expected
    assert ("--cpu" in " ".join(arguments)) == (expected == "true")
