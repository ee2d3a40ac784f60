"""Asks a head directly whether it would have us. Ray's own clients take minutes to fail, and do not say why."""

import json
import os
import platform
from typing import Any

import grpc
import msgspec
from google.protobuf.message_factory import GetMessageClass

from batchyard import __version__
from batchyard.engines.base import EngineError
from batchyard.engines.ray.setup.launching import ray_version

_SECONDS_FOR_AN_ANSWER = 5
_SERVICE = "InternalKVGcsService"
_RAYS_ENTRY = {"namespace": b"cluster", "key": b"CLUSTER_METADATA"}
_OUR_ENTRY = {"namespace": b"batchyard", "key": b"terms"}


class HeadUnreachableError(EngineError):
    """It may yet come."""


class WrongTokenError(EngineError):
    pass


class Terms(msgspec.Struct, frozen=True, kw_only=True):
    """What a server leaves with its head, for the machines that join."""

    version: str
    task_user: str | None = None


def check_ray(address: str, token: str | None) -> None:
    """Raises EngineError unless the head answers, takes the token, and runs our Ray on our Python."""
    theirs = json.loads(_read(address, token, _RAYS_ENTRY))
    _compare("Ray", theirs["ray_version"], ray_version(), f"pip install ray=={theirs['ray_version']}")
    parts = 2 if os.environ.get("RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL") == "minor" else 3
    wanted, ours = (".".join(each.split(".")[:parts]) for each in (theirs["python_version"], platform.python_version()))
    _compare("Python", wanted, ours, f"install Batchyard under Python {wanted}")


def read_terms(address: str, token: str) -> Terms:
    """Raises EngineError unless this machine can join."""
    check_ray(address, token)
    terms = msgspec.json.decode(_read(address, token, _OUR_ENTRY), type=Terms)
    _compare("Batchyard", terms.version, __version__, "install that version, with its ray extra.")
    return terms


def publish_terms(address: str, token: str, terms: Terms) -> None:
    _call(address, token, "InternalKVPut", **_OUR_ENTRY, value=msgspec.json.encode(terms), overwrite=True)


def _compare(what: str, theirs: str, ours: str, remedy: str) -> None:
    if theirs != ours:
        raise EngineError(f"The cluster runs {what} {theirs} and this machine has {ours}. To match it, {remedy}")


def _read(address: str, token: str | None, entry: dict[str, bytes]) -> bytes:
    value: bytes = _call(address, token, "InternalKVGet", **entry).value
    if not value:
        raise HeadUnreachableError(
            f"The Ray head at {address} is still starting, or was not started by `batchyard serve`."
        )
    return value


def _call(address: str, token: str | None, method: str, **fields: object) -> Any:
    rpc = _find_rpc(method)
    request = GetMessageClass(rpc.input_type)(**fields).SerializeToString()
    headers = (("authorization", f"Bearer {token}"),) if token else ()
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel:
        send: Any = channel.unary_unary(f"/{rpc.containing_service.full_name}/{rpc.name}")
        try:
            reply = send(request, timeout=_SECONDS_FOR_AN_ANSWER, metadata=headers)
        except grpc.RpcError as fault:
            if fault.code() is grpc.StatusCode.UNAUTHENTICATED:
                raise WrongTokenError(f"The Ray head at {address} refused the token.") from None
            raise HeadUnreachableError(
                f"Cannot reach a Ray head at {address}. Check that it runs, that this is its address and Ray's port, "
                "and that no firewall is in the way."
            ) from None
    return GetMessageClass(rpc.output_type).FromString(reply)


def _find_rpc(method: str) -> Any:
    """Ray's key-value store has no public client that fails fast. A call that is gone would look like a dead head."""
    try:
        from ray.core.generated import gcs_service_pb2

        return gcs_service_pb2.DESCRIPTOR.services_by_name[_SERVICE].methods_by_name[method]
    except (ImportError, KeyError) as fault:
        raise EngineError(
            f"Batchyard does not support Ray {ray_version()}, which has no {_SERVICE}.{method} ({fault}). "
            "Install its ray extra again."
        ) from fault
