import contextlib
import copy

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.model.errors import PropertyError
from batchyard.model.specs.files import ResourceFile
from batchyard.model.specs.jobs import JobPatch, JobSpec
from batchyard.model.specs.pools import FillType, PoolPatch, PoolSpec
from batchyard.model.specs.tasks import TaskSpec
from batchyard.model.specs.wire import decode, encode
from tests.model.seeded import seeded

TASK = {"id": "t", "commandLine": "true"}
SAMPLES = {
    PoolSpec: {
        "id": "p",
        "vmSize": "Standard_D2",
        "targetDedicatedNodes": 2,
        "resizeTimeout": "PT10M",
        "taskSchedulingPolicy": {"nodeFillType": "Pack"},
        "startTask": {"commandLine": "true", "waitForSuccess": False},
        "virtualMachineConfiguration": {"imageReference": {"publisher": "canonical"}},
        "userAccounts": [{"name": "ada", "password": "secret"}],
    },
    JobSpec: {
        "id": "j",
        "poolInfo": {"poolId": "p"},
        "priority": 3,
        "jobPreparationTask": {"commandLine": "true", "constraints": {"retentionTime": "P1D"}},
        "jobReleaseTask": {"commandLine": "true"},
        "metadata": [{"name": "a", "value": "b"}],
    },
    TaskSpec: {
        **TASK,
        "displayName": "A task",
        "environmentSettings": [{"name": "A", "value": "b"}],
        "userIdentity": {"autoUser": {"scope": "task"}},
        "dependsOn": {"taskIds": ["a"], "taskIdRanges": [{"start": 1, "end": 2}]},
        "exitConditions": {"exitCodes": [{"code": 1, "exitOptions": {"jobAction": "none"}}]},
    },
}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=8), inner, max_size=2),
    max_leaves=4,
)


def refusal(kind, body):
    with pytest.raises(PropertyError) as caught:
        decode(kind, body)
    return caught.value


def places(value):
    """Every container in a body, with each of its keys."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def test_input_may_be_as_loose_as_real_clients_make_it():
    pool = decode(
        PoolSpec,
        {
            "id": "p",
            "targetDedicatedNodes": "2",
            "enableInterNodeCommunication": "True",
            "taskSchedulingPolicy": {"nodeFillType": "PACK"},
            "taskSlotsPerNode": None,
        },
    )

    assert (pool.target_dedicated_nodes, pool.enable_inter_node_communication, pool.task_slots_per_node) == (2, True, 1)
    assert pool.task_scheduling_policy.node_fill_type is FillType.PACK


def test_keys_that_come_back_from_a_read_are_ignored():
    as_read = {**TASK, "odata.metadata": "x", "url": "x", "state": "active", "executionInfo": {"retryCount": 0}}

    assert decode(TaskSpec, as_read) == decode(TaskSpec, TASK)


@pytest.mark.parametrize(("typed", "meant"), [("comandLine", "commandLine"), ("REQUIREDSLOTS", "requiredSlots")])
def test_an_unknown_key_is_refused_with_the_nearest_known_one(typed, meant):
    error = refusal(TaskSpec, {**TASK, typed: 1})

    assert (error.code, error.values["PropertyName"]) == ("UnsupportedProperty", typed)
    assert meant in error.message


def test_an_unsupported_setting_is_refused_by_name_unless_it_asks_for_nothing():
    def task(**registry):
        return TASK | {"containerSettings": {"imageName": "i", "registry": registry}}

    error = refusal(TaskSpec, task(identityReference={"resourceId": "x"}))

    assert (error.code, error.path) == ("UnsupportedProperty", ("containerSettings", "registry", "identityReference"))
    assert decode(TaskSpec, task(identityReference={})) == decode(TaskSpec, task())


def test_an_empty_identity_reference_is_none():
    file = {"httpUrl": "https://example.test/a?sig=b", "filePath": "a"}

    assert decode(ResourceFile, file | {"identityReference": {}}) == decode(ResourceFile, file)


@pytest.mark.parametrize("body", [{"id": "t"}, {"id": "t", "commandLine": None}])
def test_a_required_key_may_be_neither_missing_nor_null(body):
    error = refusal(TaskSpec, body)

    assert (error.code, error.path) == ("MissingRequiredProperty", ("commandLine",))


@pytest.mark.parametrize(
    ("fields", "path", "problem"),
    [
        ({"requiredSlots": True}, "requiredSlots", "expected an integer"),
        ({"requiredSlots": 1.5}, "requiredSlots", "expected an integer"),
        ({"requiredSlots": "1_0"}, "requiredSlots", "expected an integer"),
        ({"requiredSlots": 2**31}, "requiredSlots", "32 bits"),
        ({"displayName": 7}, "displayName", "expected a string"),
        ({"displayName": "a\0b"}, "displayName", "NUL"),
        ({"constraints": []}, "constraints", "expected an object"),
        ({"environmentSettings": {}}, "environmentSettings", "expected a list"),
        ({"environmentSettings": [{"name": "A"}, None]}, "environmentSettings[1]", "expected an object"),
        ({"userIdentity": {"autoUser": {"scope": "world"}}}, "userIdentity.autoUser.scope", "task, pool"),
        ({"dependsOn": {"taskIdRanges": [{"start": 2, "end": 1}]}}, "dependsOn.taskIdRanges[0].end", "below start"),
    ],
)
def test_a_bad_value_is_refused_with_the_path_to_it(fields, path, problem):
    error = refusal(TaskSpec, {**TASK, **fields})

    assert (error.status, error.code, error.values["PropertyPath"]) == (400, "InvalidPropertyValue", path)
    assert problem in error.message


def test_a_body_that_is_no_object_is_refused():
    assert refusal(TaskSpec, [TASK]).reason == "body: expected an object"


@pytest.mark.parametrize("fields", [{"id": "x" * 100_000}, {"x" * 100_000: 1}], ids=["value", "key"])
def test_an_error_repeats_only_the_start_of_a_long_text(fields):
    error = refusal(TaskSpec, {**TASK, **fields})

    assert max(len(text) for text in (error.message, *error.values.values())) < 500


def test_a_spec_is_written_with_its_defaults_and_without_what_is_unset():
    assert encode(decode(TaskSpec, TASK)) == {
        **TASK,
        "requiredSlots": 1,
        "constraints": {"maxWallClockTime": "P10675199DT2H48M5.4775807S", "retentionTime": "P7D"},
        "userIdentity": {"autoUser": {"scope": "pool", "elevationLevel": "nonadmin"}},
    }


@pytest.mark.parametrize("kind", SAMPLES)
def test_what_is_written_reads_back_the_same(kind):
    spec = decode(kind, SAMPLES[kind])

    assert decode(kind, encode(spec)) == spec


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
@settings(seeded, max_examples=200)
@given(data=st.data(), value=json_values)
def test_any_value_in_any_place_is_either_refused_by_field_or_survives_storage(kind, data, value):
    body = copy.deepcopy(SAMPLES[kind])
    candidates = list(places(body))
    container, key = candidates[data.draw(st.integers(0, len(candidates) - 1))]
    container[key] = value

    with contextlib.suppress(PropertyError):
        spec = decode(kind, body)
        assert msgspec.json.decode(msgspec.json.encode(spec), type=kind) == spec


@pytest.mark.parametrize(
    ("kind", "key", "value", "problem"),
    [
        (PoolPatch, "enableAutoScale", True, "cannot change"),
        (PoolPatch, "targetDedicatedNodes", 3, "cannot change"),
        (JobPatch, "jobPreparationTask", {"commandLine": "true"}, "cannot change"),
    ],
)
def test_a_patch_refuses_what_it_would_not_carry_out(kind, key, value, problem):
    with pytest.raises(PropertyError, match=f"{key}: .*{problem}"):
        decode(kind, {key: value})
