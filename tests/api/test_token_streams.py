"""A stream that was opened with a job's token ends with that job."""

from contextlib import ExitStack

import pytest

from batchyard.client.datadir import Credentials
from batchyard.client.http import Client
from batchyard.client.light import OWN_ROUTES
from batchyard.model import tokens
from batchyard.store.reader import Reader


@pytest.mark.parametrize("ending", [("POST", "/terminate"), ("DELETE", "")], ids=["completed", "deleted"])
def test_the_streams_of_a_task_that_manages_jobs_end_with_its_job(server, unique_id, ending):
    credentials, own, other = Credentials(server.endpoint, server.account, server.key), unique_id(), unique_id()
    with ExitStack() as held:
        client = held.enter_context(Client(credentials))
        for job in (own, other):
            client.request("POST", "/jobs", body={"id": job, "poolInfo": {"poolId": "absent"}})
        held.callback(client.request, "DELETE", f"/jobs/{other}")
        reader = Reader(server.data / "batchyard.db")
        held.callback(reader.close)
        with reader.view() as view:
            record = view.job(own)
        grant = tokens.OwnerGrant(user=record.owner, job_key=record.key, opened=record.created)
        token = tokens.mint((server.data / "tasks-secret").read_text().strip().encode(), grant.scope)
        task = held.enter_context(Client(credentials._replace(token=token)))
        events = held.enter_context(task.stream(f"{OWN_ROUTES}/events"))
        logs = held.enter_context(task.stream(f"{OWN_ROUTES}/jobs/{other}/logs/stream", {"follow": "true"}))

        # The request that ends the job is not cut with them.
        task.request(ending[0], f"/jobs/{own}{ending[1]}")
        client.request("POST", f"/jobs/{other}/disable", body={"disableTasks": "wait"})

        for stream in (events, logs):
            for line in stream.iter_lines():
                assert b"disabled" not in line
                assert b"still here" not in line
