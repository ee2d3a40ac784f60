"""Where a job keeps its sweeps. Each value is a variable of its task.

The job's metadata lists the names, and the commands as they were written, with each {name} still in them.
"""

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

NAMES_ITEM = "batchyard-sweep"
COMMANDS_ITEM = "batchyard-commands"
# Every listing of jobs carries the metadata, so it stays small.
MOST_COMMANDS, LONGEST_COMMAND = 20, 500


def variable(name: str) -> str:
    """The environment variable that holds a name's value. Every shell can expand it, whatever the name is made of."""
    spelled = "".join(char if char.isascii() else f"U{ord(char):04X}" for char in name)
    return "BATCHYARD_SWEEP_" + re.sub(r"\W", "_", spelled).upper()


def label(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())


def encode_names(names: Iterable[str]) -> str:
    return json.dumps(list({variable(name): name for name in names}.values()), ensure_ascii=False)


def encode_commands(commands: Iterable[str]) -> str:
    """One to a line."""
    lines = dict.fromkeys(" ".join(command.split())[:LONGEST_COMMAND] for command in commands if command)
    return "\n".join(list(lines)[:MOST_COMMANDS])


def variables_of(job: Mapping[str, Any]) -> dict[str, str]:
    """The variable of each name in the job's sweeps."""
    listed = next((item["value"] for item in job.get("metadata", ()) if item["name"] == NAMES_ITEM), "[]")
    try:
        return {name: variable(name) for name in msgspec.json.decode(listed, type=list[str])}
    except msgspec.DecodeError:  # Any client may write metadata.
        return {}


def values_of(task: Mapping[str, Any], variables: Mapping[str, str]) -> dict[str, str]:
    settings = {setting["name"]: setting.get("value", "") for setting in task.get("environmentSettings", ())}
    return {name: settings[variable] for name, variable in variables.items() if variable in settings}
