"""The `ray` command, without two servers that we have no use for and that Ray has no option to leave out."""

from ray._private.node import Node
from ray.scripts import scripts

if __name__ == "__main__":
    # Ray Client's is a port that runs code. Ray starts it wherever it finds grpcio, which Batchyard brings along.
    vars(scripts)["get_ray_client_dependency_error"] = lambda: ImportError("Batchyard does not use Ray Client")
    # With the dashboard off, this one only asks clouds' metadata services and tells Ray's makers that reports are off.
    Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
    scripts.cli()
