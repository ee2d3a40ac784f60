"""Each scenario runs against Batchyard and against Azurite, and must observe the same."""

import pytest
from azure.storage.blob import BlobServiceClient

from tests.files.blob_scenarios import ACCEPTED, SCENARIOS

# Where we mean to differ: by scenario and observation, what Batchyard gives.
DIFFERENCES = {
    # Azurite cuts a prefix after the first character of a longer delimiter.
    "listing": {
        "under None by /x": ["a-b", "a.b", "a/1", "a/2", "a/x", "a0", "ab/1", "b", "c/d/e/f"],
        "under a by /x": ["a-b", "a.b", "a/1", "a/2", "a/x", "a0", "ab/1"],
    },
    # HTTP counts a range that starts at the end as unsatisfiable, and Azurite serves it.
    "ranges": {"at the end": (416, "InvalidRange")},
    # Such a block may be a second writer's, whose commit would otherwise fail.
    "blocks": {"a block that was left out": ACCEPTED},
    # In the rest Azurite has one general code, where Storage has one that names the cause.
    "checksums": dict.fromkeys(("wrong for a blob", "wrong for a block"), (400, "Md5Mismatch")),
    "reach_of_a_sas": dict.fromkeys(
        ("another blob", "a list", "more rights", "another container", "expired", "early", "of another key"),
        (403, "AuthenticationFailed"),
    ),
    "strangers": {
        **dict.fromkeys(("read with a wrong key", "write with a wrong key"), (403, "AuthenticationFailed")),
        **dict.fromkeys(("read with no key", "write with no key"), (401, "NoAuthenticationInformation")),
    },
}


def observe(scenario, service):
    box = service.create_container(f"same-{scenario.__name__.replace('_', '-')}-1")
    return dict(scenario(service, box))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_batchyard_answers_as_azurite_does(scenario, server, blob_service):
    theirs, differences = observe(scenario, blob_service), DIFFERENCES.get(scenario.__name__, {})
    with BlobServiceClient.from_connection_string(
        server.storage_connection_string, use_env_settings=False, retry_total=0
    ) as service:
        ours = observe(scenario, service)

    assert ours == theirs | differences
    assert [name for name, value in ours.items() if value == ACCEPTED and name not in differences] == []
    assert [name for name, value in differences.items() if theirs[name] == value] == []
