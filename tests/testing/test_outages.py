import pytest
from azure.batch import models

from tests.sdk15.builders import own_route, refused, task
from tests.support.sdk import batch_client


def test_without_retries_the_sdk_sees_each_refusal_and_nothing_is_done(yard):
    yard.refuse(2, retry_after=7)

    with batch_client(yard, retry_total=0) as batch:
        for _ in range(2):
            with refused(503, "ServerBusy") as caught:
                batch.create_pool(models.BatchPoolCreateOptions(id="refused"))
            assert caught.value.response.headers["Retry-After"] == "7"
            assert caught.value.model.code == "ServerBusy"
        assert "refused" not in [pool.id for pool in batch.list_pools()]


def test_the_sdk_retries_the_calls_that_match(yard, scene):
    job = scene.job()
    outage = yard.refuse(2, method="post", path="/JOBS/*/tasks", retry_after=0)

    assert job.tasks() == []
    job.update(priority=1)
    assert outage.refused == []
    job.add(task("once"))

    assert outage.refused == [f"POST /jobs/{job.id}/tasks"] * 2
    assert [each.id for each in job.tasks()] == ["once"]


def test_our_own_routes_are_spared_unless_named_and_an_outage_can_end(yard, scene):
    job = scene.job()
    outage = yard.refuse(1000)

    with batch_client(yard, retry_total=0) as batch:
        assert own_route(batch, f"jobs/{job.id}/why")["stuck"] is False
        yard.refuse(path="/batchyard/*")
        with refused(503):
            own_route(batch, f"jobs/{job.id}/why")
        outage.end()
        assert batch.get_job(job.id).state == "active"


@pytest.mark.parametrize(
    "wrong", [{"calls": -1}, {"calls": "2"}, {"method": "FETCH"}, {"path": "jobs"}, {"retry_after": 0.5}]
)
def test_a_bad_argument_is_named(yard, wrong):
    with pytest.raises(ValueError, match=f"`{next(iter(wrong))}` must"):
        yard.refuse(**wrong)
