"""Makes the volumes in a task's containerRunOptions mean what they do with Docker on an Azure node."""

import csv
import io
import os
import re
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from batchyard.model import layout

_OPTION = re.compile(r"(--volume|--mount)(?:=(.*))?|(-v)(?:=?(.+))?", re.DOTALL)
_SOURCE_KEYS, _TARGET_KEYS = ("source", "src"), ("target", "destination", "dst")


class OwnOptions(NamedTuple):
    options: list[str]
    # Of its volumes: the paths on the host, and those in the container.
    sources: list[str]
    targets: set[str]


def adapt(options: Sequence[str], root: str, *, makes_sources: bool) -> OwnOptions:
    """`makes_sources` says that the runtime makes a missing source itself, as Docker does. Raises OSError."""
    own, rest = OwnOptions([], [], set()), iter(options)
    for option in rest:
        match = _OPTION.fullmatch(option)
        value = match and (match[2] or match[4] or next(rest, None))
        if match is None or value is None:
            own.options.append(option)
        elif match[1] == "--mount":
            own.options.append(_adapt_mount(value, root, own))
        else:
            own.options.append(_adapt_volume(value, root, own, makes_sources=makes_sources))
    return own


def volume_option(source: str, target: str, flags: str) -> str:
    if ":" not in source + target:
        return f"--volume={source}:{target}{flags and ':'}{flags}"
    # The short form cannot carry a colon.
    read_only = ["readonly"] if "ro" in flags.split(",") else []
    return _mount_option(["type=bind", f"source={source}", f"target={target}", *read_only])


def keep_access(directory: str, uid: int) -> None:
    """Let a user read and remove what root makes below a directory, through a default access list.

    A file system that has none is left as it is.
    """
    # The kernel's format: a version, and then the owner, a named user, the group, the mask and all others.
    anyone = 0xFFFFFFFF
    entries = ((0x01, 7, anyone), (0x02, 7, uid), (0x04, 5, anyone), (0x10, 7, anyone), (0x20, 5, anyone))
    value = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    with suppress(OSError):
        os.setxattr(directory, "system.posix_acl_default", value, follow_symlinks=False)


def _adapt_volume(value: str, root: str, own: OwnOptions, *, makes_sources: bool) -> str:
    source, target, flags, *_ = [*value.split(":", 2), "", ""]
    own.targets.add(os.path.normpath(target or source))
    if not (source.startswith("/") and target):
        return f"--volume={value}"
    source = _on_node(source, root)
    if not makes_sources and not os.path.lexists(source):
        source = _provide(source, root, read_only="ro" in flags.split(","))
    own.sources.append(source)
    return volume_option(source, target, flags)


def _adapt_mount(value: str, root: str, own: OwnOptions) -> str:
    """With this form Docker too refuses a source that is missing."""
    try:
        fields = next(csv.reader([value]))
    except csv.Error:
        return f"--mount={value}"
    for position, (key, _, path) in enumerate(field.partition("=") for field in fields):
        if key in _TARGET_KEYS:
            own.targets.add(os.path.normpath(path))
        elif key in _SOURCE_KEYS and path.startswith("/"):
            own.sources.append(_on_node(path, root))
            fields[position] = f"{key}={own.sources[-1]}"
    return _mount_option(fields)


def _mount_option(fields: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _on_node(path: str, root: str) -> str:
    normal = os.path.normpath(path)
    is_azures = f"{normal}/".startswith(f"{layout.AZURE_ROOT}/") and not f"{normal}/".startswith(f"{root}/")
    return root + normal.removeprefix(layout.AZURE_ROOT) if is_azures else path


def _provide(source: str, root: str, *, read_only: bool) -> str:
    """The machine gets the directory only if results may go there. Otherwise the node has one in its place."""
    if not read_only:
        with suppress(OSError):
            os.makedirs(source, exist_ok=True)
            return source
    stand_in = f"{root}/{layout.VOLATILE}/host{os.path.normpath(source)}"
    os.makedirs(stand_in, exist_ok=True)
    return stand_in
