"""Prints what lets something else in: a Batch client, a browser, Prometheus, or a machine that is to join."""

import json
import os
import shlex
import stat
import sys
import webbrowser
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from batchyard.cli.errors import CommandError
from batchyard.client import trust
from batchyard.client.datadir import Credentials, DataDirectory
from batchyard.client.discovery import connect, to_variables
from batchyard.client.http import OWN_ROUTES, Client
from batchyard.model import tokens
from batchyard.model.addresses import is_local


def print_variables(data: Path | None, *, as_json: bool, storage: bool, remote: bool) -> None:
    with connect(data, start=False) as client:
        credentials = _from_elsewhere(client) if remote else client.credentials
    if remote and is_local(urlsplit(credentials.endpoint).hostname or ""):
        raise CommandError("other machines cannot reach this server. Start it with `batchyard serve --host ADDRESS`")
    _print(credentials, as_json=as_json, storage=storage, remote=remote)


def print_user_variables(client: Client, key: str, *, as_json: bool) -> None:
    """All that the holder of `key` needs, on any machine that can reach the server."""
    _print(_from_elsewhere(client)._replace(key=key), as_json=as_json, storage=True, remote=True)


def _from_elsewhere(client: Client) -> Credentials:
    address, own = client.get(f"{OWN_ROUTES}/address"), client.credentials
    # An address that has led here from another machine may be that of a proxy, which the server knows nothing of.
    is_elsewhere = own.directory is None and not is_local(urlsplit(own.endpoint).hostname or "")
    if not address["endpoint"] or (is_elsewhere and not address["authority"]):
        return own
    return own._replace(endpoint=address["endpoint"], authority=address["authority"])


def _print(credentials: Credentials, *, as_json: bool, storage: bool, remote: bool) -> None:
    _make_output_private()
    variables = to_variables(credentials)
    if storage:
        variables |= {
            "AZURE_STORAGE_CONNECTION_STRING": credentials.storage_connection_string,
            "AZURE_STORAGE_ACCOUNT": credentials.account,
            "AZURE_STORAGE_KEY": credentials.storage_key,
        }
    needs_bundle = bool(variables.get(trust.CERTIFICATE))
    if as_json:
        # A path of this machine would break every TLS client on another.
        bundle = trust.bundle_variables(credentials.authority) if needs_bundle and not remote else {}
        print(json.dumps(variables | bundle), flush=True)
    else:
        exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        print(*exports, *(trust.bundle_exports() if needs_bundle else ()), sep="\n", flush=True)


def _make_output_private() -> None:
    """A shell's `> FILE` lets every account read the key, and on a team's machine colleagues' tasks are among them."""
    # The key may be shown only once, so a file system without modes must not stop it.
    with suppress(OSError):
        mode = os.fstat(sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode):
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)


def print_certificate(data: Path | None) -> None:
    with connect(data, start=False) as client:
        authority = client.get(f"{OWN_ROUTES}/address")["authority"]
    if not authority:
        raise CommandError("the server has no authority of its own, as it serves plain HTTP or has a --tls-cert")
    print(authority, end="", flush=True)


def open_dashboard(data: Path | None, *, no_browser: bool) -> None:
    with connect(data) as client:
        ticket = client.request("POST", f"{OWN_ROUTES}/dashboard/tickets").json()
    link = client.credentials.endpoint + ticket["path"]
    print(link, flush=True)
    # Without a display Python would start a text browser, which runs no scripts.
    has_browser = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    opened = not no_browser and has_browser and webbrowser.open(link)
    advice = "Opened in your browser. The link" if opened else "Open this link in a browser. It"
    print(f"{advice} logs in once, within {ticket['seconds']} seconds.", file=sys.stderr)
    if client.credentials.authority and link.startswith("https:"):
        print(
            "The browser warns until you import the authority that `batchyard env --certificate` prints.",
            file=sys.stderr,
        )


def print_metrics_token(data: Path | None) -> None:
    with connect(data) as client:
        print(tokens.mint(tokens.secret_of(client.credentials.key), tokens.METRICS_SCOPE), flush=True)


def print_join_command(data: Path | None) -> None:
    directory = DataDirectory.find(data)
    try:
        head, secret = (file.read_text().strip() for file in (directory.head_address, directory.join_secret))
    except (FileNotFoundError, NotADirectoryError):
        raise CommandError(
            f"no server has started a Ray head on {directory.path}; "
            "start one with `batchyard serve --engine ray --host ADDRESS`"
        ) from None
    except OSError as fault:
        raise CommandError(f"cannot read {fault.filename}: {fault.strerror}") from None
    _make_output_private()
    print(f"BATCHYARD_JOIN_SECRET={shlex.quote(secret)} batchyard join {shlex.quote(head)}", flush=True)
