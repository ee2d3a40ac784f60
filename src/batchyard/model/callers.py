"""Who a request comes from."""

from collections.abc import Mapping
from dataclasses import dataclass

from batchyard.model.errors import BatchError
from batchyard.model.records import UserRecord
from batchyard.model.times import Instant

REVOKED = "The credential was revoked while the request was under way."


@dataclass(frozen=True, slots=True)
class Caller:
    user: UserRecord
    # That of the bearer token. None for the user's key, and for their session in the dashboard.
    scope: str | None = None
    # For a session of the dashboard: when it expires, which also tells it from the user's others.
    session: Instant | None = None
    # Agents act as the first user, with a token that follows from no key.
    is_agent: bool = False
    # A task that acts as its owner has a token that follows from no key either.
    is_task: bool = False

    def holds_for(self, latest: UserRecord) -> bool:
        """Whether the credential is as good as it was, now that the user's record is this."""
        if self.is_agent:
            return True
        if latest.is_removed or (self.user.is_admin and not latest.is_admin):
            return False
        if latest.key != self.user.key and not self.is_task:
            return False
        return self.session is None or not latest.has_logged_out(self.session)

    def require_valid(self, users: Mapping[int, UserRecord]) -> None:
        if not self.holds_for(users[self.user.id]):
            raise BatchError("AuthenticationFailed", REVOKED)

    def may(self, owner: int) -> bool:
        """Whether the user may read and change what this owner has. A token's scope narrows that further."""
        return self.user.is_admin or self.user.id == owner
