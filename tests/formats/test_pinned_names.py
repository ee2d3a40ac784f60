"""Stored fields and the tags of messages keep their names, whatever the code calls them.

To add the names of a release: python -m tests.formats.test_pinned_names > tests/formats/names.txt
"""

from pathlib import Path

from msgspec import inspect

from batchyard.agent import journal
from batchyard.model import records
from batchyard.model.protocol.file_requests import FileRequest
from batchyard.model.protocol.messages import Command, Report
from batchyard.model.replies.events import Change
from batchyard.model.specs.wire import Spec

ROOTS = {
    "applications": records.ApplicationRecord,
    "certificates": records.CertificateRecord,
    "counters": records.Counters,
    "discards": records.DiscardRecord,
    "events": Change,
    "jobs": records.JobRecord,
    "machines": records.MachineRecord,
    "nodes": records.NodeRecord,
    "orders": records.OrderRecord,
    "pools": records.PoolRecord,
    "schedules": records.ScheduleRecord,
    "stays": records.UsageInterval,
    "tasks": records.TaskRecord,
    "tries": records.TryRecord,
    "visits": records.JobNodeRecord,
    "journal": journal.StoredEntry,
    "command": Command,
    "report": Report,
    "question": FileRequest,
}
MESSAGES = ("command", "report", "question")


def names(path, kind):
    """Specs are left out: their names are the API's, which its own tests hold."""
    match kind:
        case inspect.StructType() if not issubclass(kind.cls, Spec):
            path = f"{path}:{kind.tag}" if kind.tag else path
            yield path
            # A message's fields change with the protocol's version, which both ends check.
            for position, field in enumerate(() if path.startswith(MESSAGES) else kind.fields):
                name = f"{path}.{position if kind.array_like else field.encode_name}"
                yield name
                yield from names(name, field.type)
        case inspect.EnumType():
            yield from (f"{path}={member.value}" for member in kind.cls)
        case inspect.UnionType():
            for each in kind.types:
                yield from names(path, each)
        case inspect.CollectionType():
            yield from names(path, kind.item_type)
        case inspect.DictType():
            yield from names(path, kind.value_type)


def todays_names():
    return {name for root, kind in ROOTS.items() for name in names(root, inspect.type_info(kind))}


def test_no_released_name_is_gone():
    released = set(Path(__file__).with_name("names.txt").read_text().split())
    assert released
    assert sorted(released - todays_names()) == []


if __name__ == "__main__":
    print(*sorted(todays_names()), sep="\n")
