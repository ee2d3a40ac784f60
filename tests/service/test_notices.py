"""An untrusted user's notice goes only where anyone on the internet could send it."""

import asyncio
from types import SimpleNamespace

import pytest

from batchyard.core.jobs.notices import Owed
from batchyard.model.records import UserRecord, first_user
from batchyard.service.workers import notices
from tests.cli.run.test_notices import receiver  # noqa: F401


def post(url, *, is_trusted):
    return asyncio.run(notices.post(url, {"id": "1"}, is_trusted=is_trusted))


def test_the_servers_own_machine_is_closed_to_an_untrusted_user(receiver):  # noqa: F811
    for url in (receiver.url, receiver.url.replace("127.0.0.1", "localhost")):
        assert post(url, is_trusted=False) == "the receiver could not be reached at a public address"
    assert receiver.posts.empty()
    assert post(receiver.url, is_trusted=True) is None


def test_a_public_receiver_gets_it_and_not_through_the_servers_proxy(receiver, monkeypatch):  # noqa: F811
    monkeypatch.setattr(notices, "is_public", lambda address: address == "127.0.0.1")
    for name, value in {"http_proxy": "unusable://", "no_proxy": "", "NO_PROXY": ""}.items():
        monkeypatch.setenv(name, value)
    url = receiver.url.replace("127.0.0.1", "localhost")
    assert post(url, is_trusted=False) is None
    assert receiver.next_post(204) == {"id": "1"}
    assert "could not be made" in post(url, is_trusted=True)


@pytest.mark.parametrize("address", ["10.0.0.1", "0.0.0.0", "224.0.0.1", "fd00::1", "::ffff:a00:1", "64:ff9b::a00:1"])
def test_an_address_of_a_private_network_is_not_public(address):
    """It is only judged: nothing is sent."""
    assert not notices.is_public(address)


def test_an_untrusted_users_posts_leave_room_for_others(monkeypatch):
    async def note(service, owed):
        pass

    async def start():
        notices._start_what_is_due(service, owed, under_way)
        notices._start_what_is_due(service, owed, under_way)

    monkeypatch.setattr(notices, "_try", note)
    service = SimpleNamespace(now=lambda: 1, users={0: first_user(), 1: UserRecord(id=1, name="ada")})
    owed, under_way = [Owed(job, "job", SimpleNamespace(due=1), int(job < 20)) for job in range(21)], {}
    asyncio.run(start())
    assert list(under_way) == [0, 1, 2, 3, 20]
