"""Records of the account itself: its counters, applications and certificates."""

from enum import StrEnum

from batchyard.model.records.common import Failure, Record
from batchyard.model.records.users import ADMIN
from batchyard.model.times import Instant


class Counters(Record, kw_only=True):
    last_key: int = 0
    last_node: int = 0
    last_event: int = 0
    last_number: int = 0
    # Keeps time, and with it every ETag, from going backwards across a restart.
    clock: Instant = 0


class Package(Record, kw_only=True):
    """A reference to an application package, resolved. One that cannot be has a `problem`, and nothing to unpack."""

    application_id: str
    variable: str
    version: str = ""
    # The SHA-256 of its zip file, in hex.
    digest: str = ""
    problem: str = ""
    # That of its application.
    owner: int = ADMIN

    @property
    def directory(self) -> str:
        """Relative to the node's root. A version that is added again gets a new one."""
        return f"applications/{self.application_id.lower()}-{self.version}-{self.digest[:12]}"


class ApplicationRecord(Record, kw_only=True):
    id: str
    # By version, the SHA-256 of its zip file.
    versions: dict[str, str]
    default_version: str | None = None
    # The id of a user.
    owner: int = ADMIN


class CertificateState(StrEnum):
    ACTIVE = "active"
    DELETE_FAILED = "deletefailed"


class CertificateRecord(Record, kw_only=True):
    thumbprint: str
    thumbprint_algorithm: str
    state: CertificateState
    state_time: Instant
    previous_state: CertificateState | None = None
    previous_state_time: Instant | None = None
    # Only for the format cer; a pfx file holds a private key, and is not kept.
    public_data: str | None = None
    delete_error: Failure | None = None
    # The id of a user.
    owner: int = ADMIN
