"""Puts into words who arrived at a gang's barriers."""

from batchyard.cli.output.display import Json

_NAMED = 8


def describe(report: Json) -> list[str]:
    """Of a reply from the route `barriers`."""
    lines = [f"  {_line(barrier, report['memberNames'])}" for barrier in report["value"]]
    return [f"Barriers of try {report['try']}:", *lines] if lines else []


def _line(barrier: Json, names: list[str]) -> str:
    arrived, missing = barrier["arrived"], barrier["missing"]
    line = f"{barrier['title']}: {barrier['state']}, {len(arrived)} of {len(arrived) + len(missing)} arrived."
    if missing:
        return f"{line} Missing: {_members(missing, names)}."
    return f"{line} Stopped waiting: {_members(barrier['left'], names)}." if barrier["left"] else line


def _members(ranks: list[int], names: list[str]) -> str:
    more = f" and {len(ranks) - _NAMED} more" if len(ranks) > _NAMED else ""
    return ", ".join(names[rank] for rank in ranks[:_NAMED]) + more
