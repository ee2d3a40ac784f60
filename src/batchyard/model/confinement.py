"""What the work of an untrusted user may not ask for, because root would do it on their behalf.

The server refuses such a request, and the agent a launch that an administrator has added to such a user's job.
"""

import re
import shlex
from collections.abc import Iterator

from msgspec.structs import astuple

from batchyard.model.errors import BatchError, shorten
from batchyard.model.specs.containers import ContainerSettings
from batchyard.model.specs.fields import AutoUser, Elevation
from batchyard.model.specs.pools import PoolSpec
from batchyard.model.specs.wire import Spec

NO_ELEVATION = "Only a trusted user's tasks may have the elevation level admin."

_SAFE_FLAGS = ("--init", "--read-only", "--rm")
# With the values that each may have. A variable without a value would be copied from the runtime's environment.
_SAFE_OPTIONS = {
    "--entrypoint": ".*",
    "--env": r"\w+=.*",
    "-e": r"\w+=.*",
    "--hostname": ".+",
    "--ipc": "host|private",
    "--network": "bridge|host|none",
    "--net": "bridge|host|none",
    "--shm-size": r"\w+",
    "--workdir": "/.*",
    "-w": "/.*",
}
# Podman reads such an image from a path on the machine, or from another engine.
_TRANSPORT = re.compile("(containers-storage|dir|docker-archive|docker-daemon|oci|oci-archive|ostree|sif|tarball):")


def require_allowed(spec: Spec) -> None:
    """Raises BatchError."""
    if problem := next(filter(None, _problems(spec)), None):
        raise BatchError("Forbidden", problem)


def container_problem(settings: ContainerSettings, *, in_place: bool = False) -> str:
    """A sentence, or nothing if an untrusted user may have this container."""
    if in_place:
        return "Only a trusted user's containers may run in place. Use `--files .` to give each a copy of the folder."
    if option := _unsafe_option(shlex.split(settings.container_run_options or "")):
        safe = ", ".join(sorted(name for name in (*_SAFE_FLAGS, *_SAFE_OPTIONS) if name.startswith("--")))
        return f"Only a trusted user may give the container option {shorten(option)!r}. Others have {safe}."
    return _image_problem(settings.image_name)


def _problems(value: object) -> Iterator[str]:
    if isinstance(value, AutoUser) and value.elevation_level is Elevation.ADMIN:
        yield NO_ELEVATION
    elif isinstance(value, ContainerSettings):
        yield container_problem(value)
    elif isinstance(value, PoolSpec):
        yield from (NO_ELEVATION for user in value.user_accounts if value.is_admin(user.get("name")))
        yield from map(_image_problem, value.containers.container_image_names)
    if isinstance(value, Spec | tuple):
        for item in astuple(value) if isinstance(value, Spec) else value:
            yield from _problems(item)


def _unsafe_option(words: list[str]) -> str | None:
    rest = iter(words)
    for word in rest:
        if word in _SAFE_FLAGS:
            continue
        name, joined, value = word.partition("=")
        if name not in _SAFE_OPTIONS:
            return name or repr(word)
        given = value if joined else next(rest, None)
        # The agent rewrites what looks like an option, after which the runtime would pair the words differently.
        if given is None or given.startswith("-") or not re.fullmatch(_SAFE_OPTIONS[name], given, re.DOTALL):
            return f"{name} {given or ''}".rstrip()
    return None


def _image_problem(name: str) -> str:
    is_local = _TRANSPORT.match(name) or name.startswith(("/", "."))
    return f"Only a trusted user may name an image outside a registry, as {shorten(name)!r} is." if is_local else ""
