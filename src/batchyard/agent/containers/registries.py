"""Gives a container runtime the passwords of registries, in a file that serves one task."""

import base64
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from batchyard.model.specs.containers import Registry

_DOCKER_HUB = "https://index.docker.io/v1/"
_DOCKER_HUB_NAMES = frozenset({"", "docker.io", "index.docker.io", "index.docker.io/v1", "registry-1.docker.io"})


def write_credentials(private: Path, registries: Sequence[Registry]) -> dict[str, str]:
    """Returns the variables that point either runtime to the file. Of two entries for a server the last counts.

    With no credentials to give, the runtime keeps those of the server's user.
    """
    logins = {_server(each): {"auth": _encoded(each)} for each in registries if each.username}
    if not logins:
        return {}
    file = private / "config.json"
    file.write_text(json.dumps({"auths": logins, **_keep_docker_context(private)}))
    return {"DOCKER_CONFIG": str(private), "REGISTRY_AUTH_FILE": str(file)}


def _server(registry: Registry) -> str:
    name = (registry.registry_server or "").rpartition("://")[2].strip("/")
    return _DOCKER_HUB if name in _DOCKER_HUB_NAMES else name


def _encoded(registry: Registry) -> str:
    return base64.b64encode(f"{registry.username}:{registry.password or ''}".encode()).decode()


def _keep_docker_context(private: Path) -> dict[str, str]:
    """Docker keeps its choice of engine in the same directory as its passwords."""
    usual = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    (private / "contexts").symlink_to(usual / "contexts")
    with suppress(OSError, ValueError, KeyError, TypeError):
        return {"currentContext": json.loads((usual / "config.json").read_bytes())["currentContext"]}
    return {}
