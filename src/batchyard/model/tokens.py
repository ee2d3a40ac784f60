"""Bearer tokens, which let their holder do less than the key does. They follow from the key, so none is stored."""

import base64
import hashlib
import hmac

# Reads and writes the account's storage, and reads its packages. Agents hold it, and narrow it for each transfer.
STORAGE_SCOPE = "storage"
# Reads /metrics. Prometheus holds it.
METRICS_SCOPE = "metrics"
# In the tasks of a job with `actsAsOwner`: their token, and as PEM what to trust the server by.
TOKEN_VARIABLE = "BATCHYARD_TASK_TOKEN"
AUTHORITY_VARIABLE = "BATCHYARD_TASK_AUTHORITY"

_OWNER_PREFIX = "owner-"


def owner_scope(job_key: int) -> str:
    """Reaches the jobs that the user's key does, for as long as this job lasts."""
    return f"{_OWNER_PREFIX}{job_key}"


def job_of_owner_scope(scope: str) -> int | None:
    key = scope.removeprefix(_OWNER_PREFIX)
    return int(key) if key != scope and key.isdecimal() and len(key) <= 18 else None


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
