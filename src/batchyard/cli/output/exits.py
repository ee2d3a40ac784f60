"""How a listing shows the end of a process."""

from batchyard.cli.output import executions
from batchyard.cli.output.display import Cell, Json, Value


def signal(execution: Json) -> str:
    """The name of the signal that killed the process, if one did."""
    return executions.detail(execution.get("failureInfo", {}), "Signal")


def exit_code(execution: Json) -> Value:
    """A program gets the number alone."""
    code: int | None = execution.get("exitCode")
    return Cell(str(code), f"{code} {name}") if code is not None and (name := signal(execution)) else code
