"""What `run --dry-run` shows: the plan as it would be submitted, in YAML."""

import io
from itertools import islice
from typing import Any

import msgspec
from ruamel.yaml import YAML

from batchyard.cli.jobfile.plan import Plan
from batchyard.cli.run.shipping import Shipment
from batchyard.cli.run.submission import outputs_folder
from batchyard.cli.run.summary import counted
from batchyard.model.wire import Spec

_MOST_FILES = 20
_TASKS_AT_EACH_END = 10


def describe(plan: Plan, shipment: Shipment | None) -> str:
    parts = []
    if shipment is not None:
        names = (entry.name for entry in shipment.selection.entries if not entry.name.endswith("/"))
        size = shipment.selection.size
        parts += [f"# Ships {size}:\n", *(f"#   {name!r}\n" for name in islice(names, _MOST_FILES))]
        parts += [f"#   and {size.files - _MOST_FILES:,} more\n"] if size.files > _MOST_FILES else []
        parts.append(_yaml({"files": str(shipment.selection.root)}))
    if plan.outputs and (folder := outputs_folder(plan, plan.job.id)):
        parts.append(_yaml({"outputs": {"patterns": list(plan.outputs.patterns), "to": str(folder.parent)}}))
    if plan.pool is not None:
        lifetime = "for this run alone" if plan.pool_is_temporary else "unless it exists, and stays"
        parts += [f"# The pool is made {lifetime}.\n", _yaml({"pool": _written(plan.pool)})]
    parts += [_yaml({"job": _written(plan.job)}), f"# {counted(len(plan.tasks), 'task')}\n"]
    return "".join(parts + _tasks(plan))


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
