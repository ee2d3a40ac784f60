"""A digest of all that the core decided in a run. A change that should alter no behaviour must leave it as it was."""

from dataclasses import fields
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct, json

from batchyard.model.errors import BatchError
from tests.simulator.store import View


class Commit(NamedTuple):
    view: View
    events: list
    commands: dict
    results: list


def digest(commits):
    """It covers stored records, events, answers, and each command's tag and order, none of which a rename changes."""
    total, before = sha256(), {}
    for view, events, commands, results in commits:
        tables = {position: getattr(view, field.name) for position, field in enumerate(fields(view))}
        changed = [list(rows.values()) for position, rows in tables.items() if rows != before.get(position)]
        sent = {machine: list(map(_gist, batch)) for machine, batch in commands.items()}
        total.update(json.encode([changed, events, sent, list(map(_answer, results))]))
        before = tables
    return total.hexdigest()[:16]


def _gist(command):
    return command.__struct_config__.tag, getattr(command, "order", None), getattr(command, "orders", None)


def _answer(result):
    if isinstance(result, BatchError):
        return str(result)
    return result if isinstance(result, Struct) else None
