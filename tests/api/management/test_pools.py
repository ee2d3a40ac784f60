import copy
import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.waiting import wait_for

ACCOUNT = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Batch/batchAccounts/batchyard"
REGISTRY = {"registryServer": "registry.test", "username": "me"}
FULL = {
    "displayName": "Full",
    "vmSize": "standard_d2_v3",
    "taskSlotsPerNode": 2,
    "interNodeCommunication": "Enabled",
    "targetNodeCommunicationMode": "Classic",
    "taskSchedulingPolicy": {"nodeFillType": "Pack", "jobDefaultOrder": "CreationTime"},
    "metadata": [{"name": "a", "value": "b"}],
    "networkConfiguration": {"dynamicVnetAssignmentScope": "none"},
    "scaleSettings": {"fixedScale": {"targetDedicatedNodes": 0, "targetLowPriorityNodes": 0, "resizeTimeout": "PT5M"}},
    "deploymentConfiguration": {
        "virtualMachineConfiguration": {
            "imageReference": {"id": "/galleries/mine"},
            "nodeAgentSkuId": "batch.node.ubuntu 22.04",
            "containerConfiguration": {"type": "DockerCompatible", "containerRegistries": [REGISTRY]},
        }
    },
    "startTask": {
        "commandLine": "true",
        "maxTaskRetryCount": 1,
        "waitForSuccess": True,
        "userIdentity": {"autoUser": {"scope": "Pool", "elevationLevel": "NonAdmin"}},
    },
}


def fixed(nodes, **more):
    return {"scaleSettings": {"fixedScale": {"targetDedicatedNodes": nodes}}, **more}


def refusal(reply):
    assert set(reply.json) == {"error"}
    assert reply.headers["x-ms-request-id"]
    return reply.status, reply.json["error"]["code"]


@pytest.fixture
def name(api, unique_id):
    name = unique_id("Managed")
    yield name
    api.request("DELETE", f"/pools/{name}")


@pytest.fixture
def put(api, name):
    return lambda properties, **headers: api.request(
        "PUT", f"{ACCOUNT}/pools/{name}", {"properties": properties}, headers=headers
    )


def test_a_pool_reads_back_as_it_was_put(put, api, name):
    made = put(FULL)

    assert made.status == 200
    assert made.json == api.read(f"{ACCOUNT}/pools/{name}")
    assert (made.json["id"], made.json["etag"]) == (f"{ACCOUNT}/pools/{name}", made.headers["ETag"])
    assert {key: made.json["properties"][key] for key in FULL} == FULL


def test_the_batch_api_shows_the_same_pool_in_its_own_form(put, api, name):
    put(FULL)
    pool = api.read(f"/pools/{name}")

    assert (pool["resizeTimeout"], pool["enableInterNodeCommunication"]) == ("PT5M", True)
    assert pool["virtualMachineConfiguration"] == {
        "imageReference": {"virtualMachineImageId": "/galleries/mine"},
        "nodeAgentSKUId": "batch.node.ubuntu 22.04",
        "containerConfiguration": {"type": "dockerCompatible", "containerRegistries": [REGISTRY]},
    }


def test_what_was_read_can_be_put_back_on_a_pool_with_nodes_and_a_password(put, api, name):
    containers = {"containerRegistries": [REGISTRY | {"password": "hush"}]}
    deployment = {"virtualMachineConfiguration": {"containerConfiguration": containers}}
    made = put(fixed(1, deploymentConfiguration=deployment))
    wait_for(lambda: api.listed(f"/pools/{name}/nodes"))

    assert b"hush" not in made.content
    # Losing the password would be a change, which a pool with nodes refuses.
    assert api.request("PUT", f"{ACCOUNT}/pools/{name}", made.json).status == 200


def test_a_second_put_replaces_settings_and_moves_between_targets_and_a_formula(put, api, name):
    def settles_at(nodes):
        wanted = {"allocationState": "steady", "currentDedicatedNodes": nodes}
        wait_for(lambda: wanted.items() <= api.read(f"/pools/{name}").items())

    put(fixed(0, startTask={"commandLine": "true"}))
    settles_at(0)
    assert "startTask" not in put(fixed(2)).json["properties"]
    settles_at(2)
    assert put({"scaleSettings": {"autoScale": {"formula": "$TargetDedicatedNodes = 1"}}}).status == 200
    settles_at(1)
    assert "autoScale" not in put(fixed(0)).json["properties"]["scaleSettings"]
    settles_at(0)


def test_a_refused_put_changes_nothing(put, api, name):
    put(fixed(1))
    wait_for(lambda: api.read(f"/pools/{name}")["allocationState"] == "steady")
    before = api.read(f"/pools/{name}")
    broken = {"displayName": "new", "scaleSettings": {"autoScale": {"formula": "1 +"}}}

    assert refusal(put(broken)) == (400, "AutoScalingFormulaSyntaxError")
    assert refusal(put(fixed(2, vmSize="other"))) == (409, "OperationInvalidForCurrentState")
    assert api.read(f"/pools/{name}") == before


def test_tags_guard_a_put(put):
    assert refusal(put({}, **{"if-match": "*"})) == (412, "ConditionNotMet")
    tag = put({}, **{"if-none-match": "*"}).json["etag"]

    assert refusal(put({}, **{"if-none-match": "*"})) == (412, "ConditionNotMet")
    assert put({"displayName": "a"}, **{"if-match": tag}).status == 200
    assert refusal(put({"displayName": "b"}, **{"if-match": tag})) == (412, "ConditionNotMet")


def test_a_deletion_can_be_polled_to_its_end_and_repeated(put, api, name):
    put(fixed(1))
    path = f"{ACCOUNT}/pools/{name}"

    assert api.request("DELETE", path).status in (200, 202)
    wait_for(lambda: api.get(f"{ACCOUNT}/poolOperationResults/{name}").status == 200)
    assert refusal(api.get(path)) == (404, "PoolNotFound")
    assert api.request("DELETE", path).status == 204


def test_the_list_goes_on_by_its_link(put, api, name, finished):
    put({})
    query, names = {"maxresults": "1"}, []
    while query:
        page = api.read(f"{ACCOUNT}/pools", query)
        names += [pool["name"] for pool in page["value"]]
        query = dict(parse_qsl(urlsplit(page.get("nextLink", "")).query))

    assert (names.count(name), names.count(finished.name)) == (1, 1)


def test_the_account_names_its_endpoint_by_the_way_it_was_reached(api):
    fixed_name = api.read(ACCOUNT.upper()), api.get(ACCOUNT, headers={"host": "management.azure.com"}).json
    endpoints = [account["properties"]["accountEndpoint"] for account in fixed_name]

    assert endpoints == [urlsplit(api.server.endpoint).netloc, "batchyard.local.batch.azure.com"]


@pytest.mark.parametrize(
    ("method", "path", "expected", "named"),
    [
        ("GET", f"{ACCOUNT}2/pools", (404, "ResourceNotFound"), "batchyard2"),
        ("POST", f"{ACCOUNT}/listKeys", (400, "UnsupportedOperation"), "listKeys"),
        ("PATCH", f"{ACCOUNT}/pools/p", (400, "UnsupportedOperation"), "PATCH"),
        ("GET", "/subscriptions/s/providers/Microsoft.Compute/disks", (400, "UnsupportedOperation"), "Compute"),
        ("GET", "/pools", (400, "UnsupportedOperation"), "/pools"),
    ],
)
def test_other_accounts_and_operations_are_refused_by_name(api, method, path, expected, named):
    reply = api.request(method, path, headers={"host": "management.azure.com"})

    assert refusal(reply) == expected
    assert named in reply.json["error"]["message"]


def test_a_filter_is_refused_and_not_passed_over(api):
    assert refusal(api.get(f"{ACCOUNT}/pools", {"$filter": "name eq 'a'"})) == (400, "UnsupportedQueryParameter")


@pytest.mark.parametrize(
    ("properties", "target"),
    [
        (fixed(-1), "properties.scaleSettings.fixedScale.targetDedicatedNodes"),
        ({"startTask": {}}, "properties.startTask.commandLine"),
        ({"targetDedicatedNodes": 1}, "properties.targetDedicatedNodes"),
    ],
)
def test_a_fault_is_named_by_its_place_in_the_request(put, properties, target):
    assert put(properties).json["error"]["target"] == target


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.slow
def test_no_value_in_any_place_of_a_pool_fails_the_server(put, api):
    references = {key: [{"id": "a/b-c"}] for key in ("applicationPackages", "certificates")}
    for usual in (FULL, references):
        for *steps, last in list(places(usual))[1:]:
            for odd in (None, "", "\0é", -1, [[]], [{}], {"id": 1}):
                owner = properties = copy.deepcopy(usual)
                for step in steps:
                    owner = owner[step]
                owner[last] = odd
                assert put(properties).status < 500, json.dumps(properties)
    assert api.get(f"{ACCOUNT}/pools").status == 200
