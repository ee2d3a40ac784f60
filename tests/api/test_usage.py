from contextlib import closing
from datetime import timedelta
from urllib.parse import parse_qsl, urlsplit

import pytest

from batchyard.model.records import UsageInterval
from batchyard.model.store import Changes
from batchyard.model.times import parse_instant
from batchyard.store.database import Database
from batchyard.testing import Batchyard
from tests.api.raw import Api
from tests.support.sdk import batch_client
from tests.support.server import ServerProcess

DAY = "2020-01-01T"
STAYS = [("A", 2, "10:15", "11:15"), ("A", 1, "10:00", "10:30"), ("b", 4, "10:45", "11:00"), ("b", 1, "20:00", "20:06")]
ROWS = [("A", "10:00", 1.0), ("A", "10:30", 1.0), ("b", "10:30", 1.0), ("A", "11:00", 0.5), ("b", "20:00", 0.1)]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """A server whose nodes came and went long ago."""
    with ServerProcess(tmp_path_factory.mktemp("usage") / "data") as server:
        server.stop()
        stays = [
            UsageInterval(
                node_id="n",
                pool_id=pool,
                vm_size="local",
                cores=cores,
                start=parse_instant(DAY + start),
                end=parse_instant(DAY + end),
            )
            for pool, cores, start, end in STAYS
        ]
        with closing(Database(server.data / "batchyard.db")) as database:
            database.write(Changes(usage_intervals=stays))
            database.commit()
        yield Api(server.start())


def rows(api, query):
    page = api.read("/poolusagemetrics", query)
    found = [(row["poolId"], row["startTime"][11:16], row["totalCoreHours"]) for row in page["value"]]
    if "odata.nextLink" in page:
        found += rows(api, dict(parse_qsl(urlsplit(page["odata.nextLink"]).query)))
    return found


@pytest.mark.parametrize("size", ["1", "2", "1000"])
def test_core_hours_are_summed_by_pool_and_half_hour_at_any_page_size(history, size):
    assert rows(history, {"starttime": "0001-01-01", "endtime": "2021-01-01", "maxresults": size}) == ROWS


def test_times_and_a_filter_choose_the_rows(history):
    assert rows(history, {"starttime": f"{DAY}10:40", "endtime": f"{DAY}11:00"}) == ROWS[1:3]
    assert rows(history, {"endtime": f"{DAY}11:30"}) == ROWS[3:4]
    assert rows(history, {"starttime": "2020-01-01", "$filter": "poolId eq 'B'"}) == [ROWS[2], ROWS[4]]
    assert rows(history, {"$filter": "poolId eq 'b'"}) == []


def test_only_an_end_time_asks_for_the_unfinished_half_hour():
    with Batchyard(set_environment=False) as yard, batch_client(yard) as batch:
        yard.advance(1800 - yard.now.timestamp() % 1800 + 60)
        since = yard.now
        batch.create_pool({"id": "p", "targetDedicatedNodes": 1})
        yard.advance(60)
        assert list(batch.list_pool_usage_metrics()) == list(batch.list_pool_usage_metrics(start_time=since)) == []
        assert len(list(batch.list_pool_usage_metrics(end_time=since + timedelta(days=1)))) == 1

        yard.advance(3600)
        rows = list(batch.list_pool_usage_metrics(start_time=since))
        assert [row.end_time - row.start_time for row in rows] == [timedelta(minutes=30)] * 2
        assert list(batch.list_pool_usage_metrics()) == rows[1:]


@pytest.mark.parametrize(
    "query",
    [{"starttime": "noon"}, {"starttime": "2020-01-02", "endtime": "2020-01-01"}, {"$skiptoken": "eA"}],
    ids=str,
)
def test_a_bad_time_or_token_is_refused(history, query):
    assert history.get("/poolusagemetrics", query).refusal == (400, "InvalidQueryParameterValue")


def test_lifetime_statistics_sum_all_jobs_and_pools(history):
    history.create("/pools", id="p", targetDedicatedNodes=1)
    for name, command in (("good", "true"), ("bad", "false")):
        job = history.create("/jobs", id=name, poolInfo={"poolId": "p"})
        history.wait_until(history.create(f"{job}/tasks", id="t", commandLine=command), "completed")

    jobs, pools = history.read("/lifetimejobstats"), history.read("/lifetimepoolstats")

    assert (jobs["numSucceededTasks"], jobs["numFailedTasks"]) == ("1", "1")
    assert jobs["startTime"] == history.read("/jobs/good")["creationTime"]
    assert pools["startTime"] == history.read("/pools/p")["creationTime"]
    assert pools["usageStats"]["dedicatedCoreTime"] != "PT0S"
