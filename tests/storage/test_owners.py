from contextlib import closing

import pytest

from batchyard.model.errors import BatchError
from batchyard.model.records import UserRecord, first_user
from batchyard.service.users import Rights, Users
from batchyard.storage import Storage

USERS = Users({0: first_user(), 1: UserRecord(id=1, name="ada"), 2: UserRecord(id=2, name="bob")})


def as_user(storage, user):
    return storage.blobs.limited_to(Rights(USERS[user], USERS))


def test_an_upload_does_not_land_in_a_container_whose_name_went_to_another_user_meanwhile(tmp_path):
    storage = Storage(tmp_path)
    ada, bob = as_user(storage, 1), as_user(storage, 2)
    ada.create_container("box")
    with closing(storage.inbox.begin()) as draft:
        draft.write(b"secret")
        ada.delete_container("box")
        bob.create_container("box")
        with pytest.raises(BatchError, match="belongs to bob"):
            ada.put("box", "a", draft)
    assert bob.page("box").entries == []


def test_owners_outlast_a_restart_and_an_earlier_releases_containers_are_the_administrators(tmp_path):
    as_user(Storage(tmp_path), 1).create_container("new")
    (tmp_path / "containers/old").mkdir()
    storage = Storage(tmp_path)
    assert [[each.name for each in as_user(storage, user).containers()] for user in range(3)] == [
        ["new", "old"],
        ["new"],
        [],
    ]
