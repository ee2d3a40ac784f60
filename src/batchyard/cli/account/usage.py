"""Reports what each user's tasks have held."""

from datetime import datetime
from itertools import chain

from batchyard.cli.output.display import Cell, Display, Json, Value, note, plain
from batchyard.cli.output.spreadsheet import write_csv
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.model.sizes import GIB

_TITLES = ("CORE HOURS", "MEMORY GIB HOURS", "GPU HOURS")
_FIGURES = {"coreSeconds": 3600, "memoryByteSeconds": 3600 * GIB, "gpuSeconds": 3600}
_LABELS = {"day": "%Y-%m-%d", "week": "%Y-%m-%d", "month": "%Y-%m"}


def report(
    client: Client, display: Display, bounds: list[datetime], by: str | None, user: str | None, *, as_csv: bool
) -> None:
    query = {"bounds": ",".join(f"{bound:%Y-%m-%dT%H:%M:%SZ}" for bound in bounds)}
    if user is not None:
        query["user"] = user
    rows: list[Json] = client.get(f"{OWN_ROUTES}/usage/history", query)["value"]
    is_team = any("user" in row for row in rows)
    if as_csv:
        titles = "start", "end", "core_hours", "memory_gib_hours", "gpu_hours", *("user",) * is_team
        write_csv(titles, ([*map(plain, _for_programs(row, is_team))] for row in rows))
    elif not display.is_for_people:
        display.listing((), ((row, _for_programs(row, is_team)) for row in rows), "")
    else:
        span = f"from {bounds[0].astimezone():%Y-%m-%d %H:%M} to {bounds[-1].astimezone():%Y-%m-%d %H:%M %Z}"
        heads = (*([by.upper()] if by else ()), *(["USER"] if is_team else ()))
        table = (
            (row, (*([_label(row, by)] if by else ()), *([_user(row)] if is_team else ()), *_hours([row])))
            for row in rows
        )
        total = Cell("Total", "Total", "bold"), *[Cell("", " ")] * (len(heads) - 1), *_hours(rows)
        display.listing((*heads, *_TITLES), chain(table, [({}, total)] * (len(rows) > 1)), f"Nothing ran {span}.")
        if rows:
            note(f"What tasks held {span}.")


def _for_programs(row: Json, is_team: bool) -> tuple[Value, ...]:
    return row["startTime"], row["endTime"], *_hours([row]), *([_user(row)] if is_team else ())


def _label(row: Json, by: str) -> str:
    return datetime.fromisoformat(row["startTime"]).astimezone().strftime(_LABELS[by])


def _user(row: Json) -> str:
    return f"{row['user']} (removed)" if row["isRemoved"] else str(row["user"])


def _hours(rows: list[Json]) -> list[Cell]:
    sums = (sum(row[name] for row in rows) / unit for name, unit in _FIGURES.items())
    return [Cell(f"{hours:.6f}", "<0.01" if 0 < hours < 0.005 else f"{hours:,.2f}" if hours else "0") for hours in sums]
