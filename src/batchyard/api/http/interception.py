"""Marks what is made through `batchyard intercept`, so that its processes are intercepted too."""

from msgspec.structs import asdict, replace
from starlette.types import Scope

from batchyard.model.specs.wire import INTERCEPTED, Spec, SpecT

# In the scope's state. The connection sets it, so no header can.
STATE = "batchyard.intercepted"


def is_intercepted(scope: Scope) -> bool:
    return STATE in scope.get("state", ())


def inherit(scope: Scope, spec: SpecT) -> SpecT:
    return _marked(spec) if is_intercepted(scope) else spec


def _marked(spec: SpecT) -> SpecT:
    """With the jobs, pools and commands inside it, such as a schedule's job or a job's auto pool."""
    fields = asdict(spec)
    inner = {name: _marked(value) for name, value in fields.items() if isinstance(value, Spec)}
    return replace(spec, **inner, **({INTERCEPTED: True} if INTERCEPTED in fields else {}))
