"""`ray start`, without two servers that we have no use for and that Ray has no option to leave out.

Both are switched off through private names, so pyproject.toml bounds Ray's version.
"""

import os
import sys

import ray
from ray._private.node import Node
from ray.scripts import scripts


def _replace(owner: object, name: str, value: object) -> None:
    """A plain assignment would succeed after Ray had renamed the function, and the server would start."""
    if not hasattr(owner, name):
        sys.exit(f"Batchyard does not support Ray {ray.__version__}, which has no {name}. Install its ray extra again.")
    setattr(owner, name, value)


def _temporary_directory() -> str:
    """Ray takes only a short path without quotes, so it goes by way of a descriptor. The node ends when we do."""
    return f"/proc/{os.getpid()}/fd/{os.open(os.environ['RAY_TMPDIR'], os.O_PATH)}/ray"


if __name__ == "__main__":
    # Ray Client's is a port that runs code. Ray starts it wherever it finds grpcio, which Batchyard brings along.
    _replace(scripts, "get_ray_client_dependency_error", lambda: ImportError("Batchyard does not use Ray Client"))
    # With the dashboard off, this one only asks clouds' metadata services and tells Ray's makers that reports are off.
    _replace(Node, "start_api_server", lambda *_, **__: None)
    scripts.cli(["start", *sys.argv[1:], f"--temp-dir={_temporary_directory()}"])
