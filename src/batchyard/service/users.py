"""The users as of the last commit, and whose a credential is."""

import asyncio
import hmac
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import islice

from batchyard.model import tokens
from batchyard.model.callers import REVOKED, Caller
from batchyard.model.errors import BatchError
from batchyard.model.identity import TransferGrant
from batchyard.model.records import ADMIN, UserRecord
from batchyard.model.replies.events import Change, EventKind
from batchyard.model.times import SECOND
from batchyard.service.clock import wall_time

# Anyone can send a wrong signature, and hashing a huge text with every key would hold up the server.
MOST_BYTES_HASHED = 5 * 1024 * 1024
# Each holds a connection, and the server has only so many for everyone.
MOST_REQUESTS = 1000


class Users:
    """Any thread may look a user up by id. The rest belongs to the event loop."""

    def __init__(self, records: Mapping[int, UserRecord], agents_token: str = "", tasks_secret: str = "") -> None:
        self._agents_token = agents_token
        self._tasks_secret = tasks_secret
        self._records: Mapping[int, UserRecord] = {}
        # Those who have a key, the last to have used it first.
        self._recent: OrderedDict[int, UserRecord] = OrderedDict()
        # By the task that serves each.
        self._requests: dict[object, tuple[Caller, asyncio.Timeout]] = {}
        # By job id: the tasks whose requests rest on that job, each with a test of whether it still may.
        self._tied: dict[str, dict[object, Callable[[], bool]]] = {}
        self.update(records)

    def __getitem__(self, user_id: int) -> UserRecord:
        """Removed users too, as they may still own things."""
        return self._records[user_id]

    @property
    def is_team(self) -> bool:
        """Whether there has ever been a second user."""
        return len(self._records) > 1

    def all(self) -> list[UserRecord]:
        """Removed users too."""
        return list(self._records.values())

    def current(self) -> list[UserRecord]:
        """In the order in which they were added."""
        return [user for user in self._records.values() if not user.is_removed]

    def named(self, name: str) -> UserRecord | None:
        return next((user for user in self.current() if user.name == name.lower()), None)

    def find(self, has_signed: Callable[[UserRecord], bool], size: int = 0) -> UserRecord | None:
        """The user whose key passes the test. A signature names only the account, so the keys are tried in turn.

        `size` is that of the signed text. For a very long one, only the keys that were used last are tried.
        """
        candidates = islice(self._recent.values(), max(1, MOST_BYTES_HASHED // max(size, 1)))
        user = next(filter(has_signed, candidates), None)
        if user is not None:
            self._recent.move_to_end(user.id, last=False)
        return user

    def bearer_of(self, token: str) -> Caller | None:
        """None unless the token follows from one of the server's secrets, or from a key that is still good."""
        if TransferGrant.read(token.partition(".")[0]):
            # It follows from the agents' token and no user's, so a new key loses no upload.
            scope = self._agents_token and tokens.narrowed_scope_of(self._agents_token, token)
            return Caller(self[ADMIN], scope, is_agent=True) if scope else None
        if grant := tokens.OwnerGrant.read(token.partition(".")[0]):
            scope = self._tasks_secret and tokens.scope_of(self._tasks_secret.encode(), token)
            owner = self._recent.get(grant.user)
            return Caller(owner, scope, is_task=True) if scope and owner else None
        if self._agents_token and token.isascii() and hmac.compare_digest(token, self._agents_token):
            return Caller(self[ADMIN], tokens.STORAGE_SCOPE, is_agent=True)
        user = self.find(lambda each: tokens.scope_of(each.token_secret, token) is not None, len(token))
        return Caller(user, tokens.scope_of(user.token_secret, token)) if user else None

    @asynccontextmanager
    async def serving(self, caller: Caller) -> AsyncIterator[None]:
        """Ends a request, even a stream, with a BatchError as soon as its credential is revoked or its session ends."""
        caller.require_valid(self._records)
        self._require_room(caller.user)
        seconds = None if caller.session is None else (caller.session - wall_time()) / SECOND
        task, interrupt = asyncio.current_task(), asyncio.timeout(seconds)
        try:
            async with interrupt:
                self._requests[task] = caller, interrupt
                yield
        except TimeoutError:
            if interrupt.expired():
                raise BatchError("AuthenticationFailed", REVOKED) from None
            raise
        finally:
            self._requests.pop(task, None)

    @contextmanager
    def tied_to_job(self, job_id: str, still_holds: Callable[[], bool]) -> Iterator[None]:
        """Ends the request that is being served as soon as a change of the job voids its token."""
        task, name = asyncio.current_task(), job_id.lower()
        self._tied.setdefault(name, {})[task] = still_holds
        try:
            yield
        finally:
            del self._tied[name][task]
            if not self._tied[name]:
                del self._tied[name]

    def note_changes(self, changes: list[Change]) -> None:
        if not self._tied:
            return
        for name in {change.id.lower() for change in changes if change.kind is EventKind.JOB}:
            for task, still_holds in self._tied.get(name, {}).items():
                if task in self._requests and not still_holds():
                    self._end(task)

    def _require_room(self, user: UserRecord) -> None:
        if user.is_admin or len(self._requests) < MOST_REQUESTS:
            return
        if sum(caller.user.id == user.id for caller, _ in self._requests.values()) >= MOST_REQUESTS:
            raise BatchError("ServerBusy", f"A user may have {MOST_REQUESTS:,} requests under way.")

    def spare_this_request(self) -> None:
        """It may be about to revoke its own credential, and must still get its reply."""
        self._requests.pop(asyncio.current_task(), None)

    def update(self, records: Mapping[int, UserRecord]) -> bool:
        """Whether any has changed."""
        if records is self._records:
            return False
        self._records = records
        self._recent = OrderedDict((user.id, user) for user in self.current())
        for task, (caller, _) in list(self._requests.items()):
            if not caller.holds_for(records[caller.user.id]):
                self._end(task)
        return True

    def _end(self, task: object) -> None:
        _, interrupt = self._requests.pop(task)
        # Its session may have just ended.
        if not interrupt.expired():
            interrupt.reschedule(0)


@dataclass(frozen=True)
class Rights:
    """Whose stored files a user may use, or with fewer rights a task that runs for them."""

    user: UserRecord
    users: Users
    is_task: bool = False

    @property
    def owner(self) -> int:
        return self.user.id

    @property
    def are_unlimited(self) -> bool:
        return self.user.is_admin and not self.is_task

    def may(self, owner: int) -> bool:
        return self.are_unlimited or self.user.shares_files_with(self.users[owner])

    def require(self, owner: int, subject: str) -> None:
        if not self.may(owner):
            raise BatchError("Forbidden", f"{subject} belongs to {self.users[owner].name}.")
