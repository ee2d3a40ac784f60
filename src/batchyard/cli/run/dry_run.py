"""What `run --dry-run` shows: the plan as it would be submitted, in YAML."""

import io
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from ruamel.yaml import YAML

from batchyard.cli.files.shipping import Shipment
from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.output.display import counted
from batchyard.model.specs.wire import Spec

_MOST_FILES = 20
_TASKS_AT_EACH_END = 10


def describe(plan: Plan, shipment: Shipment | None, outputs_to: Path | None) -> str:
    """`outputs_to` is the folder that gets one for each job. No secret is shown."""
    parts = []
    if shipment is not None:
        names = (entry.name for entry in shipment.selection.entries if not entry.name.endswith("/"))
        size = shipment.selection.size
        parts += [f"# Ships {size}:\n", *(f"#   {name!r}\n" for name in islice(names, _MOST_FILES))]
        parts += [f"#   and {size.files - _MOST_FILES:,} more\n"] if size.files > _MOST_FILES else []
        parts.append(_yaml({"files": str(shipment.selection.root)}))
    if settings := _settings(plan, outputs_to):
        parts.append(_yaml(settings))
    if plan.notify:
        parts.append("# The result is posted to the address that notify gives.\n")
    if plan.pool is not None:
        lifetime = "for this run alone" if plan.pool_is_temporary else "unless it exists, and stays"
        parts += [f"# The pool is made {lifetime}.\n", _yaml({"pool": _written(plan.pool)})]
    job = replace(plan.job, run=None, secrets=None)
    parts += [_yaml({"job": _written(job)}), f"# {counted(len(plan.tasks), 'task')}\n"]
    return "".join(parts + _tasks(plan))


def _settings(plan: Plan, outputs_to: Path | None) -> dict[str, Any]:
    """The keys at the top of a job file."""
    to = {"to": str(outputs_to)} if outputs_to else {}
    settings = {
        "cwd": plan.cwd and str(plan.cwd),
        "ship": list(map(str, plan.ship)),
        "outputs": plan.outputs and {"patterns": list(plan.outputs.patterns), **to},
        "cleanEnv": plan.clean_env,
        "grace": plan.grace,
        "after": list(plan.after),
        "afterAny": list(plan.after_any),
    }
    return {key: value for key, value in settings.items() if value}


def _tasks(plan: Plan) -> list[str]:
    def shown(positions: range) -> str:
        return _yaml([_written(plan.tasks[position]) for position in positions])

    every = range(len(plan.tasks))
    if (hidden := len(every) - 2 * _TASKS_AT_EACH_END) <= 0:
        return ["tasks:\n", shown(every)] if every else []
    return [
        "tasks:\n",
        shown(every[:_TASKS_AT_EACH_END]),
        f"# and {hidden:,} more\n",
        shown(every[-_TASKS_AT_EACH_END:]),
    ]


def _written(spec: Spec) -> dict[str, Any]:
    """Without the defaults, and with the id first."""
    fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(spec))
    return {"id": fields["id"]} | fields


def _yaml(content: Any) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 1_000_000
    writer.dump(content, text)
    return text.getvalue()
