"""Which files of saved directories stay in storage."""

from contextlib import closing

import pytest

from batchyard.model.protocol.directories import Directory, Entry, saved_files
from batchyard.model.specs.runs import OUTPUTS_CONTAINER
from batchyard.storage import Storage


def save(storage, number, *, is_late=False):
    with closing(storage.inbox.begin()) as draft:
        draft.write(b"checkpoint")
        storage.containers.put(OUTPUTS_CONTAINER, f"{saved_files('job', 1)}/{number}", draft)
    entries = (Entry(path="ckpt", version=str(number)),)
    sent = Directory(task=1, generation=0, rank=0, number=number, entries=entries, is_saved=True)
    storage.saved.commit("job", sent, [], is_late=is_late)


@pytest.mark.parametrize(("is_late", "kept"), [(False, ["2"]), (True, ["1", "2"])])
def test_a_returning_machines_copy_frees_no_file_that_a_later_try_may_be_restoring(tmp_path, is_late, kept):
    storage = Storage(tmp_path)
    save(storage, 1)
    for _ in range(2):
        save(storage, 2, is_late=is_late)
    assert sorted(storage.containers.children(OUTPUTS_CONTAINER, saved_files("job", 1))) == kept
    assert [each.number for each in storage.saved.directories("job", 1)] == [2]

    storage.saved.discard("job", 1, 1)
    assert [path for path in tmp_path.glob("**/.saved/**/*") if path.is_file()] == []
