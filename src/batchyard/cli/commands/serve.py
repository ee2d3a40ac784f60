"""`batchyard serve` and `batchyard stop`, and `batchyard env`, which points a client at the server."""

import json
import shlex
import sys
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from batchyard.cli.commands.sizes import parse_size
from batchyard.cli.errors import CommandError, InputError, printable
from batchyard.cli.options import Data, Gpus, split_address
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.errors import ClientError


class EngineName(StrEnum):
    LOCAL = "local"
    RAY = "ray"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def serve(
    data: Data = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes any free one.")] = 7420,
    engine: Annotated[EngineName, Option(help="Where nodes live: on this machine, or on many.")] = EngineName.LOCAL,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    keep_tasks: Annotated[bool, Option("--keep-tasks", help="Leave tasks running when the server stops.")] = False,
    gpus: Gpus = None,
    task_user: Annotated[
        str | None, Option(metavar="NAME", help="Run tasks as this user, unless they ask to be admin.")
    ] = None,
    min_free_disk: Annotated[
        str, Option(metavar="SIZE", help="With less free space, nodes take no work. Such as 500M or 2G; 0 for never.")
    ] = "128M",
    ray_port: Annotated[
        int | None, Option(min=1, max=65535, metavar="PORT", help="The port of the server's Ray head. Default: 6379.")
    ] = None,
    ray_address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Use this Ray cluster instead of starting a head.")
    ] = None,
    lease: Annotated[
        int | None,
        Option(
            min=3,
            max=24 * 3600,
            metavar="SECONDS",
            help="How long a machine runs its tasks when it cannot reach the Ray head. Default: 60.",
        ),
    ] = None,
    log_level: Annotated[
        LogLevel, Option(case_sensitive=False, help="How much to log on standard error.")
    ] = LogLevel.INFO,
) -> None:
    """Run the server in the foreground, taking over from one in the background."""
    from batchyard import server
    from batchyard.client.autostart import start_if_absent
    from batchyard.server.locks import LockOwner
    from batchyard.service.server_log import log_to_stderr

    if (tls_cert is None) != (tls_key is None):
        raise InputError("--tls-cert and --tls-key go together")
    ray = None
    if engine is EngineName.RAY:
        _check_ray_options(gpus, ray_port, ray_address)
        usual = server.RayOptions()
        ray = server.RayOptions(ray_address, ray_port or usual.port, lease or usual.lease_seconds)
    elif (ray_port, ray_address, lease) != (None, None, None):
        raise InputError("--ray-port, --ray-address and --lease need --engine ray")
    directory = DataDirectory.find(data)
    options = server.ServerOptions(
        data=directory,
        host=host,
        port=port,
        certificate=tls_cert,
        private_key=tls_key,
        keep_tasks=keep_tasks,
        gpus=gpus,
        task_user=task_user,
        least_free_bytes=parse_size(min_free_disk, "--min-free-disk"),
        ray=ray,
    )

    def announce(credentials: Credentials) -> None:
        where = f" --data {shlex.quote(str(directory.path))}" if data else ""
        print(printable(f"Batchyard is serving at {credentials.endpoint}, with its data in {directory.path}"))
        if ray and ray_address is None:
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


def stop(data: Data = None) -> None:
    """Stop the server and requeue its running tasks. Work goes on with the next run, retry or serve."""
    from batchyard.client.provenance import Provenance
    from batchyard.server import ServerError
    from batchyard.server.stopping import Stopped, stop_server

    directory = DataDirectory.find(data)
    if data is None:
        _check_variables_name(directory)
    try:
        stopped = stop_server(directory, _note)
    except ServerError as error:
        raise CommandError(str(error)) from None
    last = Provenance.read(directory)
    commands = "`batchyard serve`" if last and last.own_flags else "`batchyard run`, `retry` or `serve`"
    waits = f"Unfinished work waits for the next {commands}."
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
    from batchyard.client.discovery import ENDPOINT, from_variables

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


def _check_ray_options(gpus: str | None, port: int | None, address: str | None) -> None:
    if gpus is not None:
        raise InputError("with --engine ray, give --gpus to `batchyard join` on each machine")
    if address is not None:
        split_address(address)
        if port is not None:
            raise InputError("--ray-port is for the server's own head, and with --ray-address it has none")


def env(data: Data = None, as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False) -> None:
    """Print the variables that point a Batch client at the server."""
    from batchyard.client.discovery import connect, to_variables

    with connect(data, start=False) as client:
        variables = to_variables(client.credentials)
    exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    print(json.dumps(variables) if as_json else exports, flush=True)
