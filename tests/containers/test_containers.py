import os
import shlex
import signal

import pytest
from azure.batch import models

from tests.containers.podman import IMAGE
from tests.sdk15.builders import gang, task, variables
from tests.support.waiting import wait_for

STUBBORN = "trap 'echo asked' TERM; echo started; while :; do sleep 600 & wait; done"
POLITE = "trap 'echo asked; exit 7' TERM; echo started; sleep 600 & wait"


def inside(options=None, image=IMAGE, **settings):
    container = models.BatchTaskContainerSettings(image_name=image, container_run_options=options, **settings)
    return {"container_settings": container}


def command(task_id, line, **settings):
    return models.BatchTaskCreateOptions(id=task_id, command_line=line, **settings)


def start(job, script, podman):
    job.add(task("t", script, **inside()))
    job.wait_task("t", "running")
    wait_for(lambda: podman("ps", "--quiet"))
    wait_for(lambda: job.file("t") == "started\n")
    (container,) = podman.containers()
    return container


def test_a_task_runs_with_its_variables_user_directory_and_options(scene, podman):
    job = scene.job()
    script = 'id -u; echo "$PATH|$ONE|$TWO|$EXTRA"; echo made > file; echo oops >&2; exit 125'
    settings = variables(ONE=' a "b" $c', TWO="x\ny")
    info = job.run(task("t", script, environment_settings=settings, **inside("--rm -e 'EXTRA=e f'")))
    assert (info.exit_code, info.container_info.state) == (125, "exited")
    assert len(info.container_info.container_id) == 64
    assert job.file("t") == '65534\n/bin| a "b" $c|x\ny|e f\n'
    assert (job.file("t", "stderr.txt"), job.file("t", "wd/file")) == ("oops\n", "made\n")
    assert podman.containers() == []


def test_an_empty_command_line_runs_the_entry_point(scene):
    job = scene.job()
    assert job.run(command("t", "", **inside())).exit_code == 0
    assert job.file("t") == "entry point\n"


def test_only_the_mounts_that_are_asked_for_are_there(scene):
    job = scene.job()
    mounts = [models.ContainerHostBatchBindMountEntry(source="Shared", is_read_only=True)]
    settings = inside(container_host_batch_bind_mounts=mounts, working_directory="containerImageDefault")
    job.run(task("t", "pwd; ls $AZ_BATCH_NODE_ROOT_DIR; touch $AZ_BATCH_NODE_SHARED_DIR/x", **settings))
    assert job.file("t") == "/bin\nshared\n"
    assert "Read-only" in job.file("t", "stderr.txt")


def test_gang_members_share_the_hosts_network(scene):
    job = scene.job(scene.pool(slots=2))
    assert job.run(gang("g", "readlink /proc/self/ns/net", **inside())).exit_code == 0
    assert job.outputs("g") == [os.readlink("/proc/self/ns/net") + "\n"] * 2


@pytest.mark.parametrize("options", [None, "--shm-size=1g"])
def test_gang_members_share_a_large_dev_shm_that_no_other_task_sees(scene, options):
    before = set(os.listdir("/dev/shm"))
    job = scene.job(scene.pool(slots=4))
    # NCCL takes ranks for neighbours if their host names and the devices of their /dev/shm are equal.
    script = """set -e; cd /dev/shm; busybox dd if=/dev/zero of=$BATCHYARD_RANK bs=1M count=40 2>/dev/null
        until [ -e 0 -a -e 1 ]; do sleep 0.05; done; busybox hostname; busybox stat -c %d .
        touch $AZ_BATCH_NODE_SHARED_DIR/met; until [ -e $AZ_BATCH_NODE_SHARED_DIR/seen ]; do sleep 0.05; done"""
    job.add(gang("g", script, **inside(options)))
    look = "cd $AZ_BATCH_NODE_SHARED_DIR; until [ -e met ]; do sleep 0.05; done; ls /dev/shm; touch seen"
    assert job.run(gang("other", look, **inside())).exit_code == 0
    assert job.outputs("other") == ["", ""]
    assert job.finished("g").exit_code == 0
    assert job.outputs("g") == [f"{os.uname().nodename}\n{os.stat('/dev/shm').st_dev}\n"] * 2
    assert not [name for name in set(os.listdir("/dev/shm")) - before if name.startswith("batchyard-")]


def test_a_program_under_a_shell_hears_of_a_stop_and_has_its_gang_s_grace(scene):
    job = scene.job(scene.pool(slots=2))
    saver = "trap 'sleep 3 && echo saved; exit 0' TERM; echo started; while :; do sleep 0.05; done"
    job.add(gang("g", f"sh -c {shlex.quote(saver)}; exit $?", options={"gracePeriod": "PT1M"}, **inside()))
    job.wait_task("g", "running")
    wait_for(lambda: job.outputs("g") == ["started\n"] * 2)
    job.terminate().result()
    assert job.finished("g").failure_info.code == "TaskEnded"
    assert job.outputs("g") == ["started\nsaved\n"] * 2


@pytest.mark.parametrize(
    ("line", "settings", "code", "words"),
    [
        ("echo", inside(image="localhost/absent"), "ContainerInvalidImage", "localhost/absent"),
        ("echo", inside("--no-such-option"), "ContainerInvalidSettings", "--no-such-option"),
        ("no-such-program", inside(), "ContainerRunError", "no-such-program"),
    ],
)
def test_a_container_that_cannot_run_says_why(scene, podman, line, settings, code, words):
    info = scene.job().run(command("t", line, **settings))
    assert (info.exit_code, info.failure_info.code) == (None, code)
    assert words in info.failure_info.message
    assert podman.containers() == []


def test_registries_get_their_passwords(scene, registry, podman, server):
    def login(password):
        return models.ContainerRegistryReference(
            registry_server=registry.address, username=registry.username, password=password
        )

    containers = {
        "type": "dockerCompatible",
        "containerImageNames": [f"{registry.address}/early"],
        "containerRegistries": [login(registry.password).as_dict()],
    }
    machine = {"imageReference": {}, "nodeAgentSKUId": "batch.node.ubuntu 22.04", "containerConfiguration": containers}
    job = scene.job(scene.pool(virtual_machine_configuration=models.VirtualMachineConfiguration(machine)))
    assert f"{registry.address}/early" in podman("images")
    refused = job.run(command("wrong", "/bin/id", **inside(image=f"{registry.address}/late", registry=login("guess"))))
    assert "wrong password" in refused.failure_info.message
    assert job.run(command("right", "/bin/id", **inside(image=f"{registry.address}/late"))).exit_code == 0
    assert list((server.data / "machine/containers").iterdir()) == []


@pytest.mark.parametrize(("script", "exit_code"), [(POLITE, 7), (STUBBORN, 137)], ids=["polite", "stubborn"])
def test_ending_the_task_ends_the_container(scene, batch, podman, script, exit_code):
    job = scene.job()
    start(job, script, podman)
    batch.terminate_task(job.id, "t")
    assert job.finished("t").exit_code == exit_code
    assert job.file("t") == "started\nasked\n"
    assert podman.containers() == []


def test_a_task_that_is_ended_at_once_leaves_no_container(scene, batch, podman):
    job = scene.job()
    job.add(task("t", POLITE, **inside()))
    wait_for(podman.containers)
    batch.terminate_task(job.id, "t")
    job.finished("t")
    assert podman.containers() == []


def test_the_next_agent_and_a_shutdown_remove_containers(scene, server, podman):
    job = scene.job()
    first = start(job, POLITE, podman)
    process = int(podman("inspect", "--format={{.State.Pid}}", first))
    os.kill(int((server.data / "machine/agent.pid").read_text()), signal.SIGKILL)
    wait_for(lambda: job.task("t").execution_info.requeue_count == 1)
    assert first not in podman.containers()
    wait_for(lambda: not os.path.exists(f"/proc/{process}/cwd"))
    wait_for(lambda: podman("ps", "--quiet"))
    server.stop()
    assert podman.containers() == []
    server.start()
