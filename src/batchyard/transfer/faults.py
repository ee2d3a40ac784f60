"""Why a transfer failed, in words that never hold a secret."""

import errno
import re
from enum import Enum, auto

from batchyard.model.errors import shorten
from batchyard.model.records import Detail, Failure

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_URL_SECRETS = re.compile(r"(?<=://)[^/?#]*@|[?#].*", re.DOTALL)
_SIGNATURE = re.compile(r"sig(nature)?(=|%3D)[^&\s'\"]*", re.IGNORECASE)


class Cause(Enum):
    NOT_FOUND = auto()
    DENIED = auto()
    # These three are worth another try.
    TIMED_OUT = auto()
    TRANSIENT = auto()
    SERVER_AWAY = auto()
    OTHER = auto()


class RemoteError(Exception):
    """Trouble with the other end. Trouble with the disk is an OSError."""

    def __init__(self, cause: Cause, reason: str, retry_after: float = 0, code: str = "") -> None:
        super().__init__(_SIGNATURE.sub("sig=(hidden)", reason).rstrip("."))
        self.cause = cause
        self.retry_after = retry_after
        # The server's own word for a refusal.
        self.code = code

    @property
    def is_transient(self) -> bool:
        return self.cause in (Cause.TIMED_OUT, Cause.TRANSIENT, Cause.SERVER_AWAY)


class TransferError(Exception):
    def __init__(self, code: str, message: str, *, by_user: bool = False, **details: str) -> None:
        super().__init__(message)
        self.failure = Failure(
            code=code,
            message=encodable(message),
            category="usererror" if by_user else "servererror",
            details=tuple(Detail(name=name, value=encodable(value)) for name, value in details.items()),
        )


def status_error(status: int, explanation: str, retry_after: str = "", detail: str = "") -> RemoteError:
    cause = {401: Cause.DENIED, 403: Cause.DENIED, 404: Cause.NOT_FOUND, 410: Cause.NOT_FOUND}.get(status, Cause.OTHER)
    pause = float(retry_after) if retry_after.isdecimal() else 0
    words = f"{explanation}: {detail}" if detail else shorten(explanation)
    reason = f"the server answered {status} ({words.rstrip('.') or 'no reason given'})"
    return RemoteError(Cause.TRANSIENT if status in _TRANSIENT_STATUSES else cause, reason, pause, explanation)


def public(url: str) -> str:
    """Without the query, which holds a SAS, and without a password."""
    return _URL_SECRETS.sub("", url)


def disk_code(error: OSError, otherwise: str) -> str:
    return "DiskFull" if error.errno in (errno.ENOSPC, errno.EDQUOT) else otherwise


def reason_of(error: Exception) -> str:
    return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__


def encodable(text: str) -> str:
    """A task can give a file a name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()
