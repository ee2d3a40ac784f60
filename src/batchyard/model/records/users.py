"""The record of a user, and the one user that every account has."""

from typing import Self

from msgspec.structs import replace

from batchyard.model import tokens
from batchyard.model.records.common import Record
from batchyard.model.times import Instant

# The id of the user with the account's first key, who owns whatever names no owner.
ADMIN = 0
ADMIN_NAME = "admin"
LOGOUTS_KEPT = 100


class UserRecord(Record, kw_only=True):
    """It is replaced and never changed in place, as requests hold on to it. It outlasts the user's removal."""

    id: int
    name: str
    # In base64. That of ADMIN is kept in the data directory's key file, and not in the database.
    key: str = ""
    created: Instant = 0
    is_admin: bool = False
    unix_user: str | None = None
    # Whether their work may run where nothing keeps it from the keys and from others' tasks.
    is_trusted: bool = False
    weight: float = 1.0
    max_cores: int | None = None
    # In bytes.
    max_memory: int | None = None
    max_gpus: int | None = None
    is_removed: bool = False
    # When the sessions of the dashboard that were logged out would have expired, in order.
    logouts: tuple[Instant, ...] = ()

    @property
    def is_confined(self) -> bool:
        """Whether their work runs only as their Unix account, and asks nothing of root."""
        return not (self.is_trusted or self.is_admin)

    @property
    def label(self) -> str:
        """Their name as an owner, which must differ from that of a later user who is given the same."""
        return f"{self.name} (removed)" if self.is_removed else self.name

    @property
    def token_secret(self) -> bytes:
        return tokens.secret_of(self.key)

    @property
    def storage_key(self) -> str:
        return tokens.storage_key_of(self.key)

    def after_logout(self, expiry: Instant) -> Self:
        return replace(self, logouts=tuple(sorted({*self.logouts, expiry})[-LOGOUTS_KEPT:]))

    def has_logged_out(self, expiry: Instant) -> bool:
        """A session from before the logouts that are kept may be one of those forgotten."""
        return expiry in self.logouts or (len(self.logouts) == LOGOUTS_KEPT and expiry < self.logouts[0])

    def shares_files_with(self, other: "UserRecord") -> bool:
        """Whether this user's tasks may use the other's containers and packages.

        An administrator's may not use a user's, or whoever took a name first could feed them code.
        """
        return self.id == other.id or (self.is_admin and other.is_admin)

    def __repr__(self) -> str:
        return f"UserRecord(id={self.id}, name={self.name!r})"


def first_user(key: str = "") -> UserRecord:
    return UserRecord(id=ADMIN, name=ADMIN_NAME, key=key, is_admin=True, is_trusted=True)
