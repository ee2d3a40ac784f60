"""Managed identities: the credential with which a program or a job asks for tokens, and what those tokens grant.

The transfers of a job or pool have a grant too. All are scopes of `tokens`, so they are signed and never stored.
"""

import re
from dataclasses import dataclass
from enum import StrEnum

from batchyard.model.times import HOUR, SECOND, Instant

TOKEN_ROUTE = "/batchyard/v1/identity/token"
LIFETIME = HOUR

_HOLDER = r"(?:program|job-(?P<job>[0-9]{1,18})|pool-(?P<pool>[0-9]{1,18}))"
_CREDENTIAL = re.compile(rf"identity-{_HOLDER}")
_GRANT = re.compile(rf"access-(?P<audience>[A-Za-z]+)-{_HOLDER}-(?P<expires>[0-9]+)")
_TRANSFER = re.compile(rf"transfer-(?P<purpose>fetch|deliver|directories)-{_HOLDER}")


class Audience(StrEnum):
    BATCH = "Batch"
    STORAGE = "Storage"
    MANAGEMENT = "management"


@dataclass(frozen=True)
class Holder:
    """A job's tasks, a pool's start task, or with neither key a program that was started with the account's key."""

    job_key: int | None = None
    pool_key: int | None = None

    @property
    def is_program(self) -> bool:
        return self.job_key is None and self.pool_key is None

    @property
    def name(self) -> str:
        if self.is_program:
            return "program"
        return f"pool-{self.pool_key}" if self.job_key is None else f"job-{self.job_key}"

    def may_ask_for(self, audience: Audience) -> bool:
        if audience is Audience.BATCH:
            return self.pool_key is None
        return self.is_program or audience is Audience.STORAGE


@dataclass(frozen=True)
class Grant:
    audience: Audience
    holder: Holder
    expires: Instant

    @property
    def scope(self) -> str:
        return f"access-{self.audience}-{self.holder.name}-{self.expires // SECOND}"


class Purpose(StrEnum):
    # Reads the owner's containers and outputs.
    FETCH = "fetch"
    # Writes to them.
    DELIVER = "deliver"
    # Reads and writes the job's own outputs and saved directories.
    DIRECTORIES = "directories"


@dataclass(frozen=True)
class TransferGrant:
    purpose: Purpose
    holder: Holder

    @property
    def scope(self) -> str:
        return f"transfer-{self.purpose}-{self.holder.name}"

    @staticmethod
    def read(scope: str) -> "TransferGrant | None":
        match = _TRANSFER.fullmatch(scope)
        return TransferGrant(Purpose(match["purpose"]), _holder(match)) if match else None


def holder_scope(job_key: int | None = None, *, pool_key: int | None = None) -> str:
    return f"identity-{Holder(job_key, pool_key).name}"


def holder_of(scope: str) -> Holder | None:
    match = _CREDENTIAL.fullmatch(scope)
    return _holder(match) if match else None


def read(scope: str) -> Grant | None:
    """None if the scope is not that of a managed identity's token."""
    match = _GRANT.fullmatch(scope)
    return Grant(Audience(match["audience"]), _holder(match), int(match["expires"]) * SECOND) if match else None


def audiences(account: str) -> dict[str, Audience]:
    """By the addresses under which Azure's clients ask for them."""
    return {
        "https://batch.core.windows.net": Audience.BATCH,
        "https://storage.azure.com": Audience.STORAGE,
        f"https://{account.lower()}.blob.core.windows.net": Audience.STORAGE,
        "https://management.azure.com": Audience.MANAGEMENT,
        "https://management.core.windows.net": Audience.MANAGEMENT,
    }


def _holder(match: re.Match[str]) -> Holder:
    return Holder(*(None if key is None else int(key) for key in match.group("job", "pool")))
