"""The names that this package uses and that uvicorn does not promise to keep. pyproject.toml bounds its version.

Overriding or assigning a name that is gone raises nothing. The server would just run without its limits on clients.
"""

import asyncio

import uvicorn
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from batchyard.server.options import ServerError

_PARSER_CALLBACKS = ("on_message_begin", "on_url", "on_headers_complete", "on_body", "on_message_complete")
_FOR_TUNNELS = ("on_response_complete", "scope", "app_state", "config", "server_state", "connections", "tasks")
_OF_PROTOCOL = ("app", "loop", "transport", "flow", "send_400_response", *_PARSER_CALLBACKS, *_FOR_TUNNELS)


def check_uvicorn(config: uvicorn.Config) -> None:
    """Call it on the event loop. Instances are asked, as most attributes exist only there."""
    used = [
        (uvicorn.Server(config), ("server_state", "main_loop", "capture_signals")),
        (ServerState(), ("connections", "default_headers")),
        (HttpToolsProtocol(config, ServerState(), {}), _OF_PROTOCOL),
        (FlowControl(asyncio.Transport()), ("read_paused",)),
    ]
    gone = [f"{type(owner).__name__}.{name}" for owner, names in used for name in names if not hasattr(owner, name)]
    if gone:
        raise ServerError(
            f"Cannot use uvicorn {uvicorn.__version__}: it has no {', '.join(gone)}. "
            "Install Batchyard again, to get a version that it supports."
        )
