import pytest

from batchyard.model import confinement
from batchyard.model.errors import BatchError
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.specs.jobs import JobSpec
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.schedules import ScheduleSpec
from batchyard.model.specs.wire import decode

ELEVATED = {"commandLine": "true", "userIdentity": {"autoUser": {"elevationLevel": "admin"}}}
ON_A_POOL = {"poolInfo": {"poolId": "p"}}


def problem(options="", image="busybox"):
    return confinement.container_problem(ContainerSettings(image_name=image, container_run_options=options))


@pytest.mark.parametrize(
    "options", ["", "--rm --init --read-only", "-e A=b --env=C= -w /x", "--shm-size 2g --ipc=host --entrypoint ''"]
)
def test_a_safe_container_option_is_allowed(options):
    assert problem(options, "registry.example:5000/team/image:1") == ""


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--privileged", "--privileged"),
        ("--rm -v /:/host", "-v"),
        ("-v/:/host", "-v/:/host"),
        ("--user=0", "--user"),
        ("--memory 1t", "--memory"),
        ("--env HOME", "--env HOME"),
        ("--env-file /etc/shadow", "--env-file"),
        ("--network=container:other", "--network container:other"),
        ("--entrypoint", "--entrypoint"),
        ("--entrypoint -v --hostname --privileged", "--entrypoint -v"),
        ("--hostname -m", "--hostname -m"),
        ("--rm other-image", "other-image"),
        ("'' --rm", "''"),
    ],
)
def test_any_other_container_option_is_refused_by_name(options, named):
    assert f"option {named!r}" in problem(options)


@pytest.mark.parametrize("image", ["oci-archive:/root/image.tar", "dir:/root/image", "./image"])
def test_an_image_must_come_from_a_registry(image):
    assert "outside a registry" in problem(image=image)


@pytest.mark.parametrize(
    ("kind", "document"),
    [
        (JobSpec, ON_A_POOL | {"jobPreparationTask": ELEVATED}),
        (JobSpec, ON_A_POOL | {"jobManagerTask": ELEVATED | {"id": "m"}}),
        (
            JobSpec,
            {"poolInfo": {"autoPoolSpecification": {"poolLifetimeOption": "job", "pool": {"startTask": ELEVATED}}}},
        ),
        (ScheduleSpec, {"schedule": {}, "jobSpecification": ON_A_POOL | {"jobPreparationTask": ELEVATED}}),
        (PoolSpec, {"startTask": ELEVATED}),
        (PoolSpec, {"userAccounts": [{"name": "boss", "password": "p", "elevationLevel": "admin"}]}),
    ],
)
def test_elevation_is_refused_wherever_a_spec_can_ask_for_it(kind, document):
    with pytest.raises(BatchError, match="elevation level admin"):
        confinement.require_allowed(decode(kind, document | {"id": "x"}))
