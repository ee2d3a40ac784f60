"""Prints what lets something else in: a Batch client, a browser, Prometheus, or a machine that is to join."""

import json
import os
import shlex
import sys
import webbrowser
from pathlib import Path

from batchyard.cli.errors import CommandError
from batchyard.client.datadir import DataDirectory
from batchyard.client.discovery import connect, to_variables
from batchyard.client.http import OWN_ROUTES
from batchyard.model import tokens


def print_variables(data: Path | None, *, as_json: bool, storage: bool) -> None:
    with connect(data, start=False) as client:
        variables = to_variables(client.credentials)
    if storage:
        variables |= {
            "AZURE_STORAGE_CONNECTION_STRING": client.credentials.storage_connection_string,
            "AZURE_STORAGE_ACCOUNT": client.credentials.account,
            "AZURE_STORAGE_KEY": client.credentials.storage_key,
        }
    exports = "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    print(json.dumps(variables) if as_json else exports, flush=True)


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
    print(f"BATCHYARD_JOIN_SECRET={shlex.quote(secret)} batchyard join {shlex.quote(head)}", flush=True)
