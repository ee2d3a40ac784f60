"""`batchyard jobs` asks the server for no more jobs than it shows."""

import pytest

from batchyard.client.errors import RefusedError


def test_only_the_newest_are_sent_with_the_number_of_all(yard):
    older, newer = yard.job(id=yard.unique_id("z")), yard.job(id=yard.unique_id("a"))
    yard.end(newer)

    def newest(**options):
        return yard.client.get("/jobs", {"newest": "1", "$select": "id"} | options)

    page = newest()
    assert (page["total"], page["value"]) == (len(list(yard.client.items("/jobs"))), [{"id": newer}])
    assert newest(user="Admin")["total"] == page["total"]
    assert newest(user="nobody") == {"total": 0, "value": []}
    assert newest(unfinished="true")["value"] == [{"id": older}]


def test_the_next_pages_go_on_where_the_last_ended_whatever_is_added_meanwhile(yard):
    made = [yard.job() for _ in range(3)]
    yard.end(made[1])
    listed = yard.client.items("/jobs", {"newest": "1", "user": "admin", "$select": "id,taskCounts"})
    first = next(listed)
    yard.job()
    assert [each["id"] for each in (first, next(listed), next(listed))] == made[::-1]
    assert first["taskCounts"] == yard.client.get(f"/jobs/{made[2]}/taskcounts")["taskCounts"]


@pytest.mark.parametrize("options", [{"newest": "0"}, {"newest": "1001"}, {"newest": "1", "maxresults": "5"}])
def test_a_bad_request_for_the_newest_is_refused(yard, options):
    with pytest.raises(RefusedError, match="newest"):
        yard.client.get("/jobs", options)
