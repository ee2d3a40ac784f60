"""Which of the caller's variables `--export` passes on."""

import re
from collections.abc import Mapping


def exported(spec: str, environ: Mapping[str, str]) -> dict[str, str]:
    """For ALL, NONE, or a list of NAME and NAME=VALUE that may include ALL. Raises ValueError."""
    items = _items(spec)
    words = {item.upper() for item in items}
    if words & {"NONE", "NIL"}:
        if len(items) > 1:
            raise ValueError("NONE cannot be combined with variables. List only the variables")
        return {}
    variables = dict(environ) if "ALL" in words else {}
    for item in items:
        name, has_value, value = item.partition("=")
        if not name:
            raise ValueError("a value has no name before its =")
        if has_value:
            variables[name] = value
        elif name in environ:
            variables[name] = environ[name]
    return variables


def without_values(spec: str) -> str:
    """What may be shown to others."""
    return ",".join(item.partition("=")[0] for item in _items(spec))


def _items(spec: str) -> list[str]:
    # A comma inside quotes belongs to the value, and so do the quotes.
    return re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", spec)
