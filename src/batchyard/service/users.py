"""The users as of the last commit, and whose a credential is."""

from collections import OrderedDict
from collections.abc import Callable, Mapping

from batchyard.model import tokens
from batchyard.model.callers import Caller
from batchyard.model.records import UserRecord


class Users:
    """Any thread may look a user up by id. The rest belongs to the event loop."""

    def __init__(self, records: Mapping[int, UserRecord]) -> None:
        self._records: Mapping[int, UserRecord] = {}
        # Those who have a key, the last to have used it first.
        self._recent: OrderedDict[int, UserRecord] = OrderedDict()
        self.update(records)

    def __getitem__(self, user_id: int) -> UserRecord:
        """Removed users too, as they may still own things."""
        return self._records[user_id]

    @property
    def is_team(self) -> bool:
        """Whether there has ever been a second user."""
        return len(self._records) > 1

    def current(self) -> list[UserRecord]:
        """In the order in which they were added."""
        return [user for user in self._records.values() if not user.is_removed]

    def named(self, name: str) -> UserRecord | None:
        return next((user for user in self.current() if user.name == name.lower()), None)

    def find(self, has_signed: Callable[[UserRecord], bool]) -> UserRecord | None:
        """The user whose key passes the test. A signature names only the account, so the keys are tried in turn."""
        user = next(filter(has_signed, self._recent.values()), None)
        if user is not None:
            self._recent.move_to_end(user.id, last=False)
        return user

    def bearer_of(self, token: str) -> Caller | None:
        """None unless the token follows from a key that is still good."""
        user = self.find(lambda each: tokens.scope_of(each.token_secret, token) is not None)
        return Caller(user, tokens.scope_of(user.token_secret, token)) if user else None

    def update(self, records: Mapping[int, UserRecord]) -> None:
        if records is not self._records:
            self._records = records
            self._recent = OrderedDict((user.id, user) for user in self.current())
