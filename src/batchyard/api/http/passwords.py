"""Registries' passwords are stored and never returned, yet survive a client that sends back what it read."""

from typing import Any

from batchyard.model.specs.wire import Spec, encode

_PASSWORD = "password"
_OWNER = ("registryServer", "username")


def hidden(spec: Spec) -> dict[str, Any]:
    """The JSON form of a spec, fit to be shown."""
    body: dict[str, Any] = _without_passwords(encode(spec))
    return body


def restore(document: object, stored: object) -> None:
    """Give a registry in an update the password stored in its place, if it has none, and the same server and user."""
    if isinstance(document, list) and isinstance(stored, list):
        for item, stored_item in zip(document, stored, strict=False):
            restore(item, stored_item)
    elif isinstance(document, dict) and isinstance(stored, dict):
        same_owner = all(document.get(key) == stored.get(key) for key in _OWNER)
        if _PASSWORD in stored and same_owner and document.get(_PASSWORD) is None:
            document[_PASSWORD] = stored[_PASSWORD]
        for key in document.keys() & stored.keys():
            restore(document[key], stored[key])


def _without_passwords(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _without_passwords(item) for key, item in value.items() if key != _PASSWORD}
    if isinstance(value, list):
        return [_without_passwords(item) for item in value]
    return value
