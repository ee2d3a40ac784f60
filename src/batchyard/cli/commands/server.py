"""The commands that run, stop and back up a server, and those that let others in."""

from enum import StrEnum
from pathlib import Path

import click

from batchyard.cli.commands.parameters import (
    PATH,
    Bounded,
    choice,
    data_option,
    flag,
    gpus_option,
    listed,
    repeatable,
)
from batchyard.cli.errors import InputError
from batchyard.cli.options import parse_size, split_address


class EngineName(StrEnum):
    LOCAL = "local"
    RAY = "ray"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@click.command()
@data_option
@click.option(
    "--host", metavar="ADDRESS", default="127.0.0.1", help="The address to listen on. Beyond loopback it serves HTTPS."
)
@click.option(
    "--port",
    type=Bounded(0, 65535),
    metavar="PORT",
    default=7420,
    help="The port to listen on; 0 takes any free one.",
)
@click.option(
    "--engine", type=choice(EngineName), default="local", help="Where nodes live: on this machine, or on many."
)
@click.option("--tls-cert", type=PATH, metavar="FILE", help="Serve HTTPS with this PEM certificate.")
@click.option("--tls-key", type=PATH, metavar="FILE", help="The certificate's private key.")
@flag("--plain-http", help="Serve other machines without encryption.")
@repeatable(
    "--public-host", metavar="HOST", help="The name or address by which users reach the server. It may be repeated."
)
@flag("--keep-tasks", help="Leave tasks running when the server stops.")
@gpus_option
@click.option("--task-user", metavar="NAME", help="Run tasks as this user, unless they ask to be admin.")
@repeatable("--mount", metavar="NAME=DIR", help="The folder behind each pool's mount whose relativeMountPath is NAME.")
@click.option(
    "--min-free-disk",
    default="128M",
    metavar="SIZE",
    help="With less free space, nodes take no work. Such as 500M or 2G; 0 for never.",
)
@click.option(
    "--ray-port",
    type=Bounded(1, 65535),
    metavar="PORT",
    help="The port of the server's Ray head. Default: 6379.",
)
@click.option("--ray-address", metavar="HOST:PORT", help="Use this Ray cluster instead of starting a head.")
@flag("--plain-ray", help="Accept a --ray-address whose cluster does not encrypt its traffic.")
@click.option(
    "--lease",
    type=Bounded(3, 24 * 3600),
    metavar="SECONDS",
    help="How long a machine runs its tasks when it cannot reach the Ray head. Default: 60.",
)
@click.option("--log-level", type=choice(LogLevel), default="info", help="How much to log on standard error.")
def serve(
    data: Path | None,
    host: str,
    port: int,
    engine: EngineName,
    tls_cert: Path | None,
    tls_key: Path | None,
    plain_http: bool,
    public_host: list[str] | None,
    keep_tasks: bool,
    gpus: str | None,
    task_user: str | None,
    mount: list[str] | None,
    min_free_disk: str,
    ray_port: int | None,
    ray_address: str | None,
    plain_ray: bool,
    lease: int | None,
    log_level: LogLevel,
) -> None:
    """Run the server in the foreground, taking over from one in the background."""
    from batchyard import server
    from batchyard.cli.admin.server import parse_mounts, parse_public_hosts, serve
    from batchyard.client.datadir import DataDirectory

    if (tls_cert is None) != (tls_key is None):
        raise InputError("--tls-cert and --tls-key go together")
    if plain_ray and ray_address is None:
        raise InputError("--plain-ray needs --ray-address, as the server's own Ray is always encrypted")
    if plain_http and tls_cert:
        raise InputError("give either --plain-http or --tls-cert, not both")
    ray = None
    if engine is EngineName.RAY:
        _check_ray_options(gpus, ray_port, ray_address)
        usual = server.RayOptions()
        ray = server.RayOptions(ray_address, ray_port or usual.port, lease or usual.lease_seconds, plain_ray)
    elif (ray_port, ray_address, lease) != (None, None, None):
        raise InputError("--ray-port, --ray-address and --lease need --engine ray")
    options = server.ServerOptions(
        data=DataDirectory.find(data),
        host=host,
        port=port,
        certificate=tls_cert,
        private_key=tls_key,
        plain_http=plain_http,
        public_hosts=parse_public_hosts(public_host or ()),
        keep_tasks=keep_tasks,
        gpus=gpus,
        task_user=task_user,
        least_free_bytes=parse_size(min_free_disk, "--min-free-disk"),
        mounts=parse_mounts(mount or (), DataDirectory.find(data)),
        ray=ray,
    )
    serve(options, log_level, has_data_flag=data is not None)


@click.command()
@data_option
def stop(data: Path | None) -> None:
    """Stop the server and requeue its running tasks. Work goes on with the next run, retry or serve."""
    from batchyard.cli.admin.server import stop

    stop(data)


@click.command()
@data_option
@flag("--storage", help="Also print those for a Blob Storage client.")
@flag("--remote", help="Print them for another machine.")
@flag("--certificate", help="Print the server's authority instead, for a browser or Java to import.")
@flag("--json", "as_json", help="Print one JSON object.")
def env(data: Path | None, storage: bool, remote: bool, certificate: bool, as_json: bool) -> None:
    """Print the variables that point a Batch client at the server."""
    from batchyard.cli.admin import access

    if not certificate:
        access.print_variables(data, as_json=as_json, storage=storage, remote=remote)
    elif as_json or storage or remote:
        raise InputError("--certificate goes with no option but --data")
    else:
        access.print_certificate(data)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument(
    "command",
    type=click.Path(readable=False),
    nargs=-1,
    callback=listed,
    required=True,
    metavar="-- COMMAND...",
)
@data_option
def intercept(command: list[str], data: Path | None) -> None:
    """Run a program so that this account's Azure host names lead to Batchyard, also for the tasks that it submits."""
    from batchyard.cli.admin.intercept import intercept

    if not command[0]:
        raise InputError("the command names no program")
    intercept(data, command)


@click.command()
@click.argument("target", type=PATH, metavar="DIR")
@data_option
def backup(target: Path, data: Path | None) -> None:
    """Copy the data directory, even while its server runs. DIR must not exist yet."""
    from batchyard.cli.admin.server import backup

    backup(data, target)


@click.command()
@data_option
@flag("--no-browser", help="Only print the link.")
def ui(data: Path | None, no_browser: bool) -> None:
    """Open the dashboard in a browser, logged in."""
    from batchyard.cli.admin import access

    access.open_dashboard(data, no_browser=no_browser)


@click.command()
@data_option
def metrics_token(data: Path | None) -> None:
    """Print the bearer token for Prometheus, which reaches only /metrics."""
    from batchyard.cli.admin import access

    access.print_metrics_token(data)


def _check_ray_options(gpus: str | None, port: int | None, address: str | None) -> None:
    if gpus is not None:
        raise InputError("with --engine ray, give --gpus to `batchyard join` on each machine")
    if address is not None:
        split_address(address)
        if port is not None:
            raise InputError("--ray-port is for the server's own head, and with --ray-address it has none")
