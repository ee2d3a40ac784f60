"""`batchyard jobs` asks the server for no more jobs than it shows."""

import pytest

from batchyard.client.errors import RefusedError


def test_only_the_newest_are_sent_with_the_number_of_all(yard):
    older, newer = yard.job(id=yard.unique_id("z")), yard.job(id=yard.unique_id("a"))
    yard.end(newer)

    def newest(**options):
        return yard.client.get("/jobs", {"newest": "1", "$select": "id"} | options)

    assert newest() == {"total": len(list(yard.client.items("/jobs"))), "value": [{"id": newer}]}
    assert newest(unfinished="true")["value"] == [{"id": older}]


@pytest.mark.parametrize("options", [{"newest": "0"}, {"newest": "1001"}, {"newest": "1", "maxresults": "5"}])
def test_a_bad_request_for_the_newest_is_refused(yard, options):
    with pytest.raises(RefusedError, match="newest"):
        yard.client.get("/jobs", options)
