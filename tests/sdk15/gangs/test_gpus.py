"""GPUs are counted and handed out by id; no test here needs a real one."""

import pytest

from tests.sdk15.builders import gang, refused, role, task
from tests.support.server import ServerProcess

pytestmark = pytest.mark.slow

SHOW = 'printf %s "${CUDA_VISIBLE_DEVICES-unset}"'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("gpus") / "data", "--gpus", "2,3,5,7") as running:
        yield running


def with_gpus(spec, count):
    spec["gpus"] = count
    return spec


def test_each_member_sees_exactly_its_own_gpus(scene):
    job = scene.job(scene.pool(nodes=3))
    job.run(gang("train", SHOW, [role("chief"), role("worker", 2, gpus=2)]))
    chief, *workers = job.outputs("train")
    assert (chief, sorted(workers)) == ("", ["2,3", "5,7"])
    assert [",".join(gpus) for gpus in job.members("train", "gpus")] == [chief, *workers]


def test_no_gpu_is_shared_between_the_nodes_or_the_pools_of_a_machine(scene, gate):
    training, other = (scene.job(scene.pool(nodes=2, slots=4)) for _ in range(2))
    training.add(with_gpus(gang("train", f"{SHOW}; {gate.hold}", 3), 1))
    other.add(*(with_gpus(task(name, f"{SHOW}; {gate.hold}"), 1) for name in ("first", "second")))
    gate.reached(4)
    assert sorted([*training.outputs("train"), other.file("first")]) == ["2", "3", "5", "7"]
    assert (other.task("second").state, other.why("second")["code"]) == ("active", "WaitingForGpus")
    gate.open()
    assert other.finished("second").result == "success"


def test_gpus_that_a_gang_frees_go_to_a_task_that_waits_in_another_pool(scene, batch, gate):
    training, other = scene.job(scene.pool(nodes=2)), scene.job()
    training.add(with_gpus(gang("train", gate.hold), 2))
    gate.reached(2)
    other.add(with_gpus(task("all", SHOW), 4))
    batch.terminate_task(training.id, "train")
    other.finished("all")
    assert other.file("all") == "2,3,5,7"


def test_asking_for_more_gpus_than_the_machine_has_is_refused(scene):
    job = scene.job(scene.pool(nodes=2))
    for spec, words in ((with_gpus(task("plain"), 5), "needs 5 GPUs"), (with_gpus(gang("train"), 3), "6 GPUs at once")):
        with refused(400, "NeverFits") as caught:
            job.add(spec)
        assert words in caught.value.response.json()["message"]["value"]
    assert job.tasks() == []
