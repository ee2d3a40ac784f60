"""The `ui` command."""

import os
import sys
from typing import Annotated

from typer import Option

from batchyard.cli.options import Data


def ui(
    data: Data = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the link.")] = False,
) -> None:
    """Open the dashboard in a browser, logged in."""
    import webbrowser

    from batchyard.client.discovery import connect
    from batchyard.client.http import OWN_ROUTES

    with connect(data) as client:
        ticket = client.request("POST", f"{OWN_ROUTES}/dashboard/tickets").json()
    link = client.credentials.endpoint + ticket["path"]
    print(link, flush=True)
    # Without a display Python would start a text browser, which runs no scripts.
    has_browser = sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    opened = not no_browser and has_browser and webbrowser.open(link)
    advice = "Opened in your browser. The link" if opened else "Open this link in a browser. It"
    print(f"{advice} logs in once, within {ticket['seconds']} seconds.", file=sys.stderr)
