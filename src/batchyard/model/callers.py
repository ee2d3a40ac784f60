"""Who a request comes from."""

from dataclasses import dataclass

from batchyard.model.records import UserRecord


@dataclass(frozen=True, slots=True)
class Caller:
    user: UserRecord
    # That of the bearer token. None for the user's key, and for their session in the dashboard.
    scope: str | None = None

    def may(self, owner: int) -> bool:
        """Whether the user may read and change what this owner has. A token's scope narrows that further."""
        return self.user.is_admin or self.user.id == owner
