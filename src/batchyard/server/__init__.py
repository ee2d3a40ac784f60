"""Puts the parts together, and starts and stops them in order.

It owns what belongs to the process as a whole: the data directory's lock, the listening socket, signals, backups and
upgrades. It may use every package but `cli` and `testing`, and decides nothing about jobs. Begin at `lifecycle`.
"""

from batchyard.server.lifecycle import embedded_server, serve
from batchyard.server.options import RayOptions, ServerError, ServerOptions

__all__ = ["RayOptions", "ServerError", "ServerOptions", "embedded_server", "serve"]
