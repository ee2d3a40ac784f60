"""`batchyard serve`, `stop` and `backup`: what they ask of the server's package, and what they tell the user."""

import os
import shlex
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from batchyard import server
from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.client.autostart import start_if_absent
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.discovery import ENDPOINT, from_variables
from batchyard.client.errors import ClientError
from batchyard.client.provenance import Provenance
from batchyard.model.addresses import canonical_host, is_local
from batchyard.model.blobs import check_blob_name
from batchyard.server.backup import BackupError, back_up
from batchyard.server.locks import LockOwner
from batchyard.server.stopping import Stopped, stop_server
from batchyard.service.server_log import log_to_stderr


def serve(options: server.ServerOptions, log_level: str, *, has_data_flag: bool) -> None:
    """With `has_data_flag`, the commands that it suggests have --data too."""
    directory = options.data

    def announce(credentials: Credentials) -> None:
        where = f" --data {shlex.quote(str(directory.path))}" if has_data_flag else ""
        print(printable(f"Batchyard is serving at {credentials.endpoint}, with its data in {directory.path}"))
        if options.ray and options.ray.address is None:
            print(printable(f"To add a machine, run on it the line that this prints: batchyard join-command{where}"))
        print(printable(f'To point a client at it: eval "$(batchyard env{where})"'), flush=True)

    log_to_stderr(log_level)
    predecessor = LockOwner.of(directory.lock)
    try:
        server.serve(options, announce)
    except server.ServerError as error:
        # A takeover that fails must not leave the queue unattended.
        if predecessor and predecessor.is_background and not directory.stop_mark.exists():
            with suppress(ClientError):
                start_if_absent(directory, _note)
        raise CommandError(str(error)) from None


def parse_mounts(given: Iterable[str], data: DataDirectory) -> dict[str, Path]:
    mounts: dict[str, Path] = {}
    own = Path(os.path.realpath(data.path))
    for text in given:
        name, _, path = text.partition("=")
        try:
            name = check_blob_name(name.strip("/"))
        except ValueError:
            path = ""
        if not path:
            raise InputError(f"--mount takes NAME=DIR, where NAME is a mount's relativeMountPath, not {text!r}")
        folder = Path(os.path.realpath(os.path.expanduser(path)))
        if name in mounts:
            raise InputError(f"--mount names {name} twice")
        if not os.path.isdir(folder):
            raise InputError(f"--mount {name}: {folder} is not a folder")
        if folder.is_relative_to(own) or own.is_relative_to(folder):
            raise InputError(f"--mount {name}: {folder} holds the data directory or lies in it, and that is private")
        mounts[name] = folder
    return mounts


def parse_public_hosts(given: Iterable[str]) -> tuple[str, ...]:
    try:
        hosts = tuple(dict.fromkeys(map(canonical_host, given)))
    except ValueError as fault:
        raise InputError(f"--public-host takes no scheme or port: {fault}") from None
    if local := next(filter(is_local, hosts), None):
        raise InputError(f"--public-host {local} would lead each user to their own machine")
    return hosts


def backup(data: Path | None, target: Path) -> None:
    # So that these too remove the unfinished copy.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    source, target = DataDirectory.find(data), Path(os.path.expanduser(target)).absolute()
    try:
        back_up(source, target)
    except BackupError as error:
        raise CommandError(f"no backup was made: {error}") from None
    print(printable(f"Copied {source.path}. To start the copy: batchyard serve --data {shlex.quote(str(target))}"))


def stop(data: Path | None) -> None:
    directory = DataDirectory.find(data)
    if data is None:
        _check_variables_name(directory)
    try:
        stopped = stop_server(directory, _note)
    except server.ServerError as error:
        raise CommandError(str(error)) from None
    last = Provenance.read(directory)
    commands = "`batchyard serve`" if last and last.own_flags else "`batchyard run`, `retry` or `serve`"
    waits = f"Any unfinished work waits for the next {commands}."
    sentences = {
        Stopped.NOTHING: f"No server is running on {directory.path}.",
        Stopped.SERVER: f"Stopped the server on {directory.path}. {waits}",
        Stopped.SERVER_BUT_NOT_TASKS: f"Stopped the server on {directory.path}. Any running tasks go on, "
        "as --keep-tasks asked. To end them, type this command again.",
        Stopped.TASKS: f"Stopped what the last server on {directory.path} had left running. {waits}",
    }
    print(printable(sentences[stopped]))


def _check_variables_name(directory: DataDirectory) -> None:
    """Every other command would go to the server that they name, so stopping a different one would be a surprise."""
    if (named := from_variables()) is None:
        return
    with suppress(OSError, UnicodeError):
        if directory.key_file.read_text().strip() == named.key:
            return
    raise InputError(
        f"{ENDPOINT} names a server that is not the one of {directory.path}. "
        "A server is stopped on its own machine, with --data and its data directory"
    )


def _note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
