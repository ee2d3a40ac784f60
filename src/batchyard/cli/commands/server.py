"""The commands that run, stop and back up a server, and those that let others in."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from batchyard.cli.errors import InputError
from batchyard.cli.options import Data, Gpus, parse_size, split_address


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
    host: Annotated[str, Option(help="The address to listen on. Beyond loopback it serves HTTPS.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes any free one.")] = 7420,
    engine: Annotated[EngineName, Option(help="Where nodes live: on this machine, or on many.")] = EngineName.LOCAL,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Serve HTTPS with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    plain_http: Annotated[bool, Option("--plain-http", help="Serve other machines without encryption.")] = False,
    public_host: Annotated[
        list[str] | None,
        Option(metavar="HOST", help="The name or address by which users reach the server. It may be repeated."),
    ] = None,
    keep_tasks: Annotated[bool, Option("--keep-tasks", help="Leave tasks running when the server stops.")] = False,
    gpus: Gpus = None,
    task_user: Annotated[
        str | None, Option(metavar="NAME", help="Run tasks as this user, unless they ask to be admin.")
    ] = None,
    mount: Annotated[
        list[str] | None,
        Option(metavar="NAME=DIR", help="The folder behind each pool's mount whose relativeMountPath is NAME."),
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
    plain_ray: Annotated[
        bool, Option("--plain-ray", help="Accept a --ray-address whose cluster does not encrypt its traffic.")
    ] = False,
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


def stop(data: Data = None) -> None:
    """Stop the server and requeue its running tasks. Work goes on with the next run, retry or serve."""
    from batchyard.cli.admin.server import stop

    stop(data)


def env(
    data: Data = None,
    storage: Annotated[bool, Option("--storage", help="Also print those for a Blob Storage client.")] = False,
    remote: Annotated[bool, Option("--remote", help="Print them for another machine.")] = False,
    certificate: Annotated[
        bool, Option("--certificate", help="Print the server's authority instead, for a browser or Java to import.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Print the variables that point a Batch client at the server."""
    from batchyard.cli.admin import access

    if not certificate:
        access.print_variables(data, as_json=as_json, storage=storage, remote=remote)
    elif as_json or storage or remote:
        raise InputError("--certificate goes with no option but --data")
    else:
        access.print_certificate(data)


def intercept(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    data: Data = None,
) -> None:
    """Run a program so that this account's Azure host names lead to Batchyard, also for the tasks that it submits."""
    from batchyard.cli.admin.intercept import intercept

    if not command[0]:
        raise InputError("the command names no program")
    intercept(data, command)


def backup(
    target: Annotated[Path, Argument(metavar="DIR", help="Where to put the copy. It must not exist yet.")],
    data: Data = None,
) -> None:
    """Copy the data directory, even while its server runs."""
    from batchyard.cli.admin.server import backup

    backup(data, target)


def ui(
    data: Data = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Open the dashboard in a browser, logged in."""
    from batchyard.cli.admin import access

    access.open_dashboard(data, no_browser=no_browser)


def metrics_token(data: Data = None) -> None:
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
