"""Tasks that name no GPUs, in a pool whose vmSize has some."""

import pytest

from batchyard.core.tasks.node_gpus import of_size
from batchyard.model.specs.gangs import MultiInstanceSettings
from tests.core.yard import manager


def visible(yard):
    return sorted(process.launch.environment.get("CUDA_VISIBLE_DEVICES") for process in yard.agent.running)


def test_a_size_s_name_tells_its_gpus():
    sizes = {"nc6": 1, "nc24rs_v3": 4, "nc16as_t4_v3": 1, "nc64as_t4_v3": 4, "nc48ads_a100_v4": 2, "nd40rs_v2": 8}
    sizes |= {"nd96amsr_a100_v4": 8, "nc80adis_h100_v5": 2, "nv24s_v3": 2, "nv6ads_a10_v5": 1, "d2s_v3": 0, "np10s": 0}
    assert {size: of_size(f"standard_{size}") for size in sizes} == sizes


@pytest.mark.parametrize(
    ("size", "machine", "nodes", "slots", "expected"),
    [
        ("standard_nc12", 4, 2, 1, ["0,1", "2,3"]),
        ("standard_nc12", 4, 1, 2, ["0", "1"]),
        ("standard_nc12", 4, 1, 3, ["0", "0", "1"]),
        ("standard_nc24", 2, 1, 1, ["0,1"]),
        ("standard_nc6", 2, 3, 1, ["0", "1"]),
        ("standard_nc6", 0, 2, 1, [None]),
        ("standard_d2s_v3", 2, 1, 1, [""]),
    ],
    ids=["whole", "by slot", "shares", "smaller machine", "never twice", "no gpus", "no gpu size"],
)
def test_a_task_gets_its_slots_part_of_its_node_s_gpus(yard, size, machine, nodes, slots, expected):
    yard.fit_gpus(machine)
    yard.add_pool(nodes, slots, vm_size=size)
    yard.add_job()
    yard.add_tasks(*("abc" if machine else "a"))
    assert visible(yard) == expected


def test_waiting_tasks_follow_a_pool_that_comes_later_and_a_machine_that_changes(yard):
    yard.fit_gpus(2)
    yard.add_job()
    yard.add_tasks("a", "b")
    yard.add_pool(vm_size="standard_nc12")
    assert visible(yard) == ["0,1"]
    yard.fit_gpus(1)
    assert visible(yard) == ["0"]
    yard.finish("a")
    assert (yard.busy, visible(yard)) == ({"b"}, ["0"])


def test_a_manager_and_a_task_that_asks_for_none_leave_the_gpu_to_others(yard):
    yard.fit_gpus(1)
    yard.add_pool(nodes=3, vm_size="standard_nc6")
    yard.add_job(job_manager_task=manager())
    yard.add_tasks("cpu", gpus=0)
    yard.add_tasks("unchanged")
    assert visible(yard) == ["", "", "0"]


@pytest.mark.parametrize(("machine", "expected"), [(2, ["0", "1"]), (1, ["0", "0"])])
def test_the_instances_of_a_task_divide_what_the_machine_has(yard, machine, expected):
    yard.fit_gpus(machine)
    yard.add_pool(nodes=2, vm_size="standard_nc6", enable_inter_node_communication=True)
    yard.add_job()
    instances = MultiInstanceSettings(number_of_instances=2, coordination_command_line="meet")
    yard.add_tasks("mpi", multi_instance_settings=instances)
    assert visible(yard) == expected
