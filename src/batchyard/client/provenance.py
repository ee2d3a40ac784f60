"""Where and how a data directory was last served, which decides whether a server may start on it by itself."""

import os
import shlex
import socket
import stat
from contextlib import suppress
from pathlib import Path

import msgspec

from batchyard.client.datadir import DataDirectory, write_private


class Provenance(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True, rename="camel"):
    is_backup: bool = False
    hostname: str = ""
    # Neither would do alone: cloned machines share this, and unrelated ones may share a name.
    machine_id: str = ""
    # With links resolved and odd bytes escaped, so that a copy can be told from the original.
    path: str = ""
    port: int = 0
    # Those of background servers before it, which it served too, as running tasks may know no other.
    inherited_ports: tuple[int, ...] = ()
    is_background: bool = False
    # The flags of `serve` that a background server cannot stand in for, with all that went with them.
    own_flags: tuple[str, ...] = ()
    # Those of the last `serve`, which a background server keeps to.
    gpus: str | None = None
    least_free_bytes: int | None = None
    mounts: dict[str, str] = {}

    @classmethod
    def here(cls, data: DataDirectory) -> "Provenance":
        machine_id = ""
        with suppress(OSError):
            machine_id = Path("/etc/machine-id").read_text(errors="replace").strip()
        path = as_text(os.path.realpath(data.path))
        return cls(hostname=as_text(socket.gethostname()), machine_id=machine_id, path=path)

    @classmethod
    def read(cls, data: DataDirectory) -> "Provenance | None":
        """None if there is no record that can be read."""
        try:
            return msgspec.json.decode(data.provenance_file.read_bytes(), type=cls)
        except (OSError, ValueError):
            return None

    def write(self, data: DataDirectory) -> None:
        write_private(data.provenance_file, msgspec.json.encode(self).decode() + "\n")


def as_text(name: str) -> str:
    """JSON cannot hold a name that is not UTF-8."""
    return os.fsencode(name).decode(errors="backslashreplace")


def why_not_ours(data: DataDirectory) -> str | None:
    """For a directory that may be in use by a server which this user cannot see from this host."""
    last, here = Provenance.read(data), Provenance.here(data)
    if last and not last.is_backup and (last.hostname, last.machine_id) != (here.hostname, here.machine_id):
        return (
            f"it was last served on another host, {last.hostname}. Go there, or give this host a directory of its own "
            f"with BATCHYARD_DATA. If that host no longer uses it: {_serve(data, *last.own_flags)}"
        )
    with suppress(OSError):
        if (owner := data.key_file.stat().st_uid) != os.geteuid():
            return f"it belongs to another user (uid {owner}), who can start one: {_serve(data)}"
    return None


def why_no_self_start(data: DataDirectory) -> str | None:
    """The cause and what to type, or None if a server may start by itself."""
    last = Provenance.read(data)
    if cause := why_not_ours(data):
        return cause
    if last is None:
        return _why_not_without_record(data)
    if last.is_backup:
        return _is_backup(data)
    if last.own_flags:
        return f"it was last served with settings of its own. To start it so again: {_serve(data, *last.own_flags)}"
    if last.path != Provenance.here(data).path:
        return f"it was copied or moved from {last.path}, and would take up that one's work. To use it: {_serve(data)}"
    return None


def _why_not_without_record(data: DataDirectory) -> str | None:
    """Earlier releases kept no record, but most ways of serving left a trace."""
    if data.provenance_file.exists():
        return f"{data.provenance_file} cannot be read. This writes it anew: {_serve(data)}"
    if not data.database.exists():
        return None
    if not data.machine.exists():
        return _is_backup(data)
    engine = data.engine_file.read_text(errors="replace").split() if data.engine_file.exists() else ["local"]
    if engine != ["local"]:
        return f"it was last served as a cluster. Add that server's other flags to: {_serve(data, '--engine', *engine)}"
    # It is made private, and opened only for a task user.
    if stat.S_IMODE(data.machine.stat().st_mode) == 0o711:
        return f"it was last served with a task user. To start it so again: {_serve(data, '--task-user', 'NAME')}"
    return None


def _is_backup(data: DataDirectory) -> str:
    return f"it is a backup. This changes it, and runs its unfinished work: {_serve(data)}"


def _serve(data: DataDirectory, *flags: str) -> str:
    return shlex.join(["batchyard", "serve", "--data", str(data.path), *flags])
