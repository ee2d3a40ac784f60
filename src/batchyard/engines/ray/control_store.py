"""The key-value store of a Ray head, asked directly. Ray's own clients take minutes to fail, and do not say why."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.message_factory import GetMessageClass

from batchyard.engines.base import EngineError

_SERVICE = "InternalKVGcsService"
_OUR_NAMESPACE = b"batchyard"
_SECONDS_FOR_AN_ANSWER = 5
_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    # The time to connect. TCP would repeat its first packet at ever longer intervals.
    ("grpc.min_reconnect_backoff_ms", 2000),
)


class HeadUnreachableError(EngineError):
    """It may yet come."""


class WrongTokenError(EngineError):
    pass


class WrongCertificateError(EngineError):
    pass


class ControlStore:
    """All methods block, and raise EngineError. `certified_as` is the name to verify, in place of the address.

    After a failure it connects anew, as a connection that has been through an outage can stay silent for as long again.
    """

    def __init__(
        self, address: str, token: str | None, credentials: grpc.ChannelCredentials | None, *, certified_as: str = ""
    ) -> None:
        self.address = address
        self._options = (*_OPTIONS, ("grpc.ssl_target_name_override", certified_as)) if certified_as else _OPTIONS
        self._headers = (("authorization", f"Bearer {token}"),) if token else ()
        self._credentials = credentials
        self._channel: grpc.Channel | None = None

    @classmethod
    def from_environment(cls, address: str) -> "ControlStore":
        """With the token and the certificates that Ray itself would use in this process."""
        try:
            return cls(address, _token(), _credentials())
        except KeyError as fault:
            raise EngineError(f"RAY_USE_TLS is set, but {fault.args[0]} is not.") from fault
        except OSError as fault:
            raise EngineError(
                f"Cannot read {fault.filename}: {fault.strerror}. Check RAY_AUTH_TOKEN_PATH and the RAY_TLS_ variables."
            ) from fault

    def get(self, key: str, namespace: bytes = _OUR_NAMESPACE) -> bytes:
        """Empty if there is no such entry."""
        value: bytes = self._call("InternalKVGet", namespace=namespace, key=key.encode()).value
        return value

    def get_many(self, keys: Iterable[str]) -> dict[str, bytes]:
        found = self._call("InternalKVMultiGet", namespace=_OUR_NAMESPACE, keys=[key.encode() for key in keys])
        return {entry.key.decode(): entry.value for entry in found.results}

    def put(self, key: str, value: bytes) -> None:
        reply = self._call("InternalKVPut", namespace=_OUR_NAMESPACE, key=key.encode(), value=value, overwrite=True)
        if reply.status.code:
            raise HeadUnreachableError(f"The Ray head at {self.address} cannot store a value: {reply.status.message}")

    def delete(self, key: str) -> None:
        self._call("InternalKVDel", namespace=_OUR_NAMESPACE, key=key.encode())

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            channel.close()

    def _call(self, method: str, **fields: object) -> Any:
        rpc = _find_rpc(method)
        request = GetMessageClass(rpc.input_type)(**fields).SerializeToString()
        channel = self._channel = self._channel or self._connect()
        send: Any = channel.unary_unary(f"/{rpc.containing_service.full_name}/{rpc.name}")
        try:
            reply = send(request, timeout=_SECONDS_FOR_AN_ANSWER, metadata=self._headers)
        except grpc.RpcError as fault:
            self.close()
            raise self._explain(fault) from None
        return GetMessageClass(rpc.output_type).FromString(reply)

    def _explain(self, fault: grpc.RpcError) -> EngineError:
        if fault.code() is grpc.StatusCode.UNAUTHENTICATED:
            return WrongTokenError(f"The Ray head at {self.address} refused the token.")
        # gRPC has one code for all that goes wrong with a connection.
        details = fault.details() or ""
        if "CERTIFICATE_VERIFY_FAILED" in details:
            return WrongCertificateError(f"What answers at {self.address} does not have this cluster's certificate.")
        if "WRONG_VERSION_NUMBER" in details:
            return HeadUnreachableError(
                f"What answers at {self.address} does not speak TLS. Check that this is Ray's port, and that the "
                "head was started with TLS, which earlier releases of Batchyard did not do."
            )
        return HeadUnreachableError(
            f"Cannot reach a Ray head at {self.address}. Check that it runs, that this is its address and Ray's "
            "port, and that no firewall is in the way."
        )

    def _connect(self) -> grpc.Channel:
        if self._credentials is None:
            return grpc.insecure_channel(self.address, self._options)
        return grpc.secure_channel(self.address, self._credentials, self._options)


def uses_token() -> bool:
    """Whether Ray does, in this process."""
    return os.environ.get("RAY_AUTH_MODE", "").lower() not in ("", "disabled")


def uses_tls() -> bool:
    """Whether Ray does, in this process."""
    return os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")


def _token() -> str | None:
    if not uses_token():
        return None
    path = Path(os.path.expanduser(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token"))
    return (os.environ.get("RAY_AUTH_TOKEN") or path.read_text()).strip()


def _credentials() -> grpc.ChannelCredentials | None:
    if not uses_tls():
        return None
    names = ("RAY_TLS_CA_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_SERVER_CERT")
    return grpc.ssl_channel_credentials(*(Path(os.environ[name]).read_bytes() for name in names))


def _find_rpc(method: str) -> Any:
    """Ray's key-value store has no public client that fails fast. A call that is gone would look like a dead head."""
    import ray

    try:
        from ray.core.generated import gcs_service_pb2

        return gcs_service_pb2.DESCRIPTOR.services_by_name[_SERVICE].methods_by_name[method]
    except (ImportError, KeyError) as fault:
        raise EngineError(
            f"Batchyard does not support Ray {ray.__version__}, which has no {_SERVICE}.{method} ({fault}). "
            "Install its ray extra again."
        ) from fault
