import msgspec
import pytest

from batchyard.model.errors import PropertyError
from batchyard.model.records import OrderRecord, TaskRecord
from batchyard.model.resources import Resources
from batchyard.model.sizes import GIB, MIB
from batchyard.model.specs import wire
from batchyard.model.specs.tasks import TaskSpec


def task(**fields):
    return wire.decode(TaskSpec, {"id": "t", "commandLine": "true", **fields})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("16G", (16 * GIB, 16 * GIB)),
        ("1.5 GiB", (1536 * MIB,) * 2),
        ("500m - 2gb", (500 * MIB, 2 * GIB)),
        ("0", (0, 0)),
    ],
)
def test_memory_is_a_size_or_a_range(text, expected):
    assert task(memory=text).memory_range() == expected


@pytest.mark.parametrize(("written", "kept"), [(2, "2"), (2.0, "2"), ("2", "2"), (0.5, "0.5"), (".125", "0.125")])
def test_gpus_read_back_as_they_were_meant(written, kept):
    stored = msgspec.json.decode(msgspec.json.encode(task(gpus=written)), type=TaskSpec)
    assert repr(wire.encode(stored)["gpus"]) == kept


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        *(("memory", text, "with its unit") for text in ("4096", "2-16G", "lots", "", "-1G", "1G-2G-3G")),
        ("memory", "16G-2G", "from the smaller"),
        ("memory", "1K", "from 1M"),
        ("memory", "2000T", "to 1024T"),
        ("gpus", 1.5, "a whole number"),
        ("gpus", 0.0001, "three decimals"),
        *(("gpus", number, "from 0 to 1024") for number in (-0.5, 10**400, float("nan"), float("inf"))),
        *(("gpus", other, "expected a number") for other in (True, "half", [1])),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_amount_is_refused_with_the_cause(field, value, words):
    with pytest.raises(PropertyError, match=f"{field}: .*{words}"):
        task(**{field: value})


def test_a_role_takes_its_tasks_memory_unless_it_has_its_own():
    roles = [{"name": name, "numTasks": 1, "memory": memory} for name, memory in (("a", None), ("b", "1G"), ("c", "0"))]
    assert [part.resources.memory for part in task(memory="2G", gang={"roles": roles}).parts()] == [2 * GIB, GIB, 0]


def test_a_gang_has_one_size_of_share():
    with pytest.raises(PropertyError, match="the same share"):
        task(gpus=0.5, gang={"roles": [{"name": "a", "numTasks": 1}, {"name": "b", "numTasks": 1, "gpus": 0.25}]})


def test_whole_gpus_that_an_earlier_release_stored_keep_their_meaning():
    common = {"key": 1, "job": 1, "id": "t", "created": 1, "modified": 1, "state": "active", "state_time": 1}
    plain = msgspec.convert(common | {"gpus": 2}, TaskRecord)
    gang = msgspec.convert(common | {"slots": 3, "gpus": 6, "gang": {"needs": [[3, 1, 2]]}}, TaskRecord)
    order = {"key": 2, "kind": "task", "node_id": "n", "directory": "d", "slots": 1, "gpus": ["0", "1"]}
    assert plain.resources == msgspec.convert(order, OrderRecord).resources == Resources(1, gpus=2)
    assert gang.resources == Resources(3, gpus=6)
