"""Bearer tokens, which let their holder do less than the key does. They follow from the key, so none is stored."""

import base64
import hashlib
import hmac

# Reads and writes the account's storage, and reads its packages. Agents hold it, and narrow it for each transfer.
STORAGE_SCOPE = "storage"
# Reads /metrics. Prometheus holds it.
METRICS_SCOPE = "metrics"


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
