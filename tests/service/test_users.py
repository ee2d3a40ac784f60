"""What it costs to tell whose a credential is."""

import asyncio

import pytest
from msgspec.structs import replace

from batchyard.model.callers import Caller
from batchyard.model.errors import BatchError
from batchyard.model.records import UserRecord, first_user
from batchyard.model.records.users import LOGOUTS_KEPT
from batchyard.model.specs.users import MOST_USERS
from batchyard.service.clock import wall_time
from batchyard.service.users import MOST_BYTES_HASHED, Users


def full_team():
    return Users({number: UserRecord(id=number, name=f"u{number}") for number in range(MOST_USERS)})


def keys_tried(users, signer, size=300):
    tried = []
    found = users.find(lambda user: tried.append(user) or user.id == signer, size)
    return len(tried), found and found.id


def test_a_busy_users_key_is_tried_first():
    users, last = full_team(), MOST_USERS - 1
    assert [keys_tried(users, last), keys_tried(users, last)] == [(MOST_USERS, last), (1, last)]


def test_a_long_text_is_hashed_with_every_key_and_a_huge_one_with_few():
    assert keys_tried(full_team(), None, 10 * 1024) == (MOST_USERS, None)
    assert keys_tried(full_team(), None, MOST_BYTES_HASHED // 5) == (5, None)


def test_a_logout_that_is_no_longer_kept_still_holds():
    user, ended = first_user(), range(0, 4 * LOGOUTS_KEPT, 2)
    for expiry in ended:
        user = user.after_logout(expiry)
    assert len(user.logouts) == LOGOUTS_KEPT
    assert all(map(user.has_logged_out, ended))
    assert not user.has_logged_out(ended[-1] - 1)


def test_one_users_open_requests_leave_room_for_others(monkeypatch):
    monkeypatch.setattr("batchyard.service.users.MOST_REQUESTS", 2)
    users = Users({number: UserRecord(id=number, name=f"u{number}") for number in (1, 2)})

    async def request(number):
        async with users.serving(Caller(users[number])):
            await asyncio.sleep(0)

    async def together():
        return await asyncio.gather(*map(request, (1, 1, 1, 2)), return_exceptions=True)

    assert [outcome and outcome.code for outcome in asyncio.run(together())] == [None, None, "ServerBusy", None]


def test_a_stream_of_the_dashboard_ends_with_its_session():
    users = Users({1: UserRecord(id=1, name="ada")})

    async def stream():
        async with asyncio.timeout(30), users.serving(Caller(users[1], session=wall_time())):
            await asyncio.Event().wait()

    with pytest.raises(BatchError, match="revoked"):
        asyncio.run(stream())


def test_a_user_can_be_removed_just_as_a_stream_ends_with_their_session():
    users = Users({1: UserRecord(id=1, name="ada")})

    async def stream():
        async with users.serving(Caller(users[1], session=wall_time())):
            try:
                await asyncio.Event().wait()
            finally:
                users.update({1: replace(users[1], is_removed=True)})

    with pytest.raises(BatchError, match="revoked"):
        asyncio.run(stream())
