"""Bearer tokens, which let their holder do less than the key does. They follow from a secret, so none is stored."""

import base64
import hashlib
import hmac
import re
from typing import NamedTuple

# Reads and writes the account's storage, and reads its packages. Agents hold it, and narrow it for each transfer.
STORAGE_SCOPE = "storage"
# Reads /metrics. Prometheus holds it.
METRICS_SCOPE = "metrics"
# In the tasks of a job with `actsAsOwner`: their token, and as PEM what to trust the server by.
TOKEN_VARIABLE = "BATCHYARD_TASK_TOKEN"
AUTHORITY_VARIABLE = "BATCHYARD_TASK_AUTHORITY"

_OWNER_SCOPE = re.compile("owner-([0-9]{1,18})-([0-9]{1,18})-([0-9]{1,18})")


class OwnerGrant(NamedTuple):
    """Reaches the jobs that the user's key does, until this job completes.

    Its token follows from a secret of the server's, so that a new key cuts no running job off from its other nodes.
    """

    user: int
    job_key: int
    # When the job was made or last opened again, so that a retry does not revive an earlier token.
    opened: int

    @classmethod
    def read(cls, scope: str) -> "OwnerGrant | None":
        match = _OWNER_SCOPE.fullmatch(scope)
        return cls(*map(int, match.groups())) if match else None

    @property
    def scope(self) -> str:
        return f"owner-{self.user}-{self.job_key}-{self.opened}"


def job_scope(job_key: int) -> str:
    return f"job-{job_key}"


def secret_of(account_key: str) -> bytes:
    return hashlib.sha256(b"batchyard tokens\0" + account_key.encode()).digest()


def storage_key_of(account_key: str) -> str:
    """The key of the Blob API, in base64. Neither the account's key nor a token can be worked out from it."""
    return base64.b64encode(hmac.digest(account_key.encode(), b"batchyard storage key", "sha512")).decode()


def mint(secret: bytes, scope: str) -> str:
    return f"{scope}.{hmac.new(secret, scope.encode(), hashlib.sha256).hexdigest()}"


def narrow(token: str, scope: str) -> str:
    """A token's holder makes a lesser one without asking the server. The first cannot be worked out from it."""
    return mint(token.encode(), scope)


def narrowed_scope_of(token: str, narrowed: str) -> str | None:
    return scope_of(token.encode(), narrowed)


def scope_of(secret: bytes, token: str) -> str | None:
    """None if the token is not one of ours."""
    scope = token.partition(".")[0]
    return scope if token.isascii() and hmac.compare_digest(mint(secret, scope), token) else None
