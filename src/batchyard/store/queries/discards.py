"""Reads what is due for removal outside the database."""

from msgspec.json import decode

from batchyard.model.records import DiscardRecord
from batchyard.store.queries.view import View


def due(view: View, after: int, limit: int) -> list[DiscardRecord]:
    sql = "SELECT record FROM discards WHERE key > :after ORDER BY key LIMIT :limit"
    return [decode(record, type=DiscardRecord) for (record,) in view.rows(sql, {"after": after, "limit": limit})]


def machines(view: View) -> list[str]:
    """Those that may hold private directories. One that was requested and has not come has no address."""
    sql = "SELECT name FROM machines WHERE json_extract(record, '$.address') != ''"
    return [name for (name,) in view.rows(sql, {})]
