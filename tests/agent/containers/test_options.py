"""What cannot be tried without GPUs or SELinux."""

from types import SimpleNamespace

import pytest

from batchyard.agent.containers.options import create_options, shares_memory, variable_options
from batchyard.agent.containers.runtimes import Runtime
from batchyard.agent.errors import RefusalError
from batchyard.agent.launch.environment import LaunchPaths
from batchyard.model.protocol.messages import Launch, Owner
from batchyard.model.records import Mount
from batchyard.model.specs.containers import ContainerSettings

PATHS = LaunchPaths("/node", "/node/task", "/node/task/wd", "/node/task/wd")
GPUS = {"CUDA_VISIBLE_DEVICES": "2,5", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


def options_for(runtime, environment=GPUS, paths=PATHS, theirs=None, **fields):
    place = {"node_id": "node", "directory": "task", "directory_variables": {}}
    container = ContainerSettings(image_name="x", container_run_options=theirs)
    launch = Launch(order=1, arguments=[], environment=environment, container=container, **place, **fields)
    return create_options(Runtime(None, runtime), launch, paths, None)


@pytest.mark.parametrize(
    ("runtime", "expected"),
    [("docker", ['--gpus="device=2,5"']), ("podman", ["--device=nvidia.com/gpu=2", "--device=nvidia.com/gpu=5"])],
)
def test_a_container_gets_only_its_own_gpus(runtime, expected):
    options = options_for(runtime, devices=("2", "5"))
    assert [option for option in options if "gpu" in option] == expected


def test_a_tasks_own_variables_get_it_neither_gpus_nor_the_hosts_network():
    assert options_for("docker", GPUS | {"BATCHYARD_RANK": "0"}) == options_for("docker", {})
    assert set(options_for("docker", rank=0)) - set(options_for("docker")) == {"--network=host"}


def test_only_an_admin_is_root_where_the_server_is_not(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    monkeypatch.setattr("os.getegid", lambda: 100)
    assert (options_for("docker")[0], options_for("docker", owner=Owner.AGENT)[0]) == ("--user=1000:100", "--user=0:0")


def test_gpus_are_numbered_as_the_container_sees_them(tmp_path):
    variable_options(tmp_path, GPUS, ("2", "5"))
    assert "CUDA_VISIBLE_DEVICES=0,1\n" in (tmp_path / "variables").read_text()


def test_a_member_is_granted_its_gang_s_gpus_and_sees_its_own(tmp_path):
    assert '--gpus="device=10,2,5"' in options_for("docker", devices=("10",), gang_devices=("10", "2", "5"))
    variable_options(tmp_path, {"CUDA_VISIBLE_DEVICES": "10"}, ("10", "2", "5"))
    assert "CUDA_VISIBLE_DEVICES=2\n" in (tmp_path / "variables").read_text()


@pytest.mark.parametrize(
    ("theirs", "shares"), [(None, True), ("--shm-size=8g", True), ("--ipc host", False), ("-v /big:/dev/shm", False)]
)
def test_a_member_s_own_dev_shm_takes_the_place_of_its_gang_s(theirs, shares):
    container = ContainerSettings(image_name="x", container_run_options=theirs)
    assert shares_memory(SimpleNamespace(container=container, is_member=True)) is shares


def test_no_variable_of_a_task_steers_the_runtime(tmp_path):
    assert variable_options(tmp_path, {"DOCKER_HOST": "one line"}, ())[1] == {}
    with pytest.raises(RefusalError, match="DOCKER_HOST"):
        variable_options(tmp_path, {"DOCKER_HOST": "two\nlines"}, ())


@pytest.mark.parametrize(("devices", "granted"), [((), "void"), (("2", "5"), "2,5")])
def test_nvidias_own_variable_grants_only_the_allocation(tmp_path, devices, granted):
    variable_options(tmp_path, GPUS | {"NVIDIA_VISIBLE_DEVICES": "all"}, devices)
    lines = (tmp_path / "variables").read_text().split()
    assert [line for line in lines if line.startswith("NVIDIA")] == [f"NVIDIA_VISIBLE_DEVICES={granted}"]


SELINUX = ["/ xfs rw,seclabel", "/sys/fs/selinux selinuxfs rw"]
IN_PLACE = {"cwd": "/home/ada", "paths": PATHS._replace(working="/home/ada")}
UNCONFINED = "--security-opt=label=disable"


@pytest.mark.parametrize(
    ("mounts", "fields", "expected"),
    [
        (["/ ext4 rw"], {}, ["--volume=/node:/node:rw"]),
        (SELINUX, {}, ["--volume=/node:/node:rw,z"]),
        (SELINUX, {"paths": PATHS._replace(working="/w")}, ["--volume=/node:/node:rw,z", "--volume=/w:/w:rw,z"]),
        (SELINUX, IN_PLACE, [UNCONFINED, "--volume=/node:/node:rw", "--volume=/home/ada:/home/ada:rw"]),
        ([*SELINUX, "/node nfs4 rw"], {}, [UNCONFINED, "--volume=/node:/node:rw"]),
        ([*SELINUX, "/node/fsmounts/data xfs rw,seclabel"], {}, [UNCONFINED, "--volume=/node:/node:rw"]),
        (SELINUX, {"theirs": "--security-opt label=type:own_t"}, ["--volume=/node:/node:rw", "label=type:own_t"]),
    ],
    ids=["off", "node", "private", "in place", "nfs", "mount below", "own label"],
)
def test_under_selinux_only_our_own_directories_are_relabelled(monkeypatch, mounts, fields, expected):
    table = [SimpleNamespace(mountpoint=point, fstype=kind, opts=opts) for point, kind, opts in map(str.split, mounts)]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: table)
    assert [option for option in options_for("podman", **fields) if "volume" in option or "label" in option] == expected


def test_a_read_only_mount_is_so_at_both_of_its_paths():
    mounts = Mount(name="in", folder="/in", is_read_only=True), Mount(name="out", folder="/out")
    volumes = [option for option in options_for("podman", mounts=mounts) if option.startswith("--volume=/in")]
    assert volumes == ["--volume=/in:/in:ro", "--volume=/in:/mnt/batch/tasks/fsmounts/in:ro"]
    assert "--volume=/out:/out:rw" in options_for("podman", mounts=mounts)
