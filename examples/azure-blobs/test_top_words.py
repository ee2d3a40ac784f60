"""Run with `pytest` in this folder, after installing Batchyard, azure-batch, azure-storage-blob and pytest."""

import pytest
import top_words


@pytest.fixture
def clients(batchyard, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", batchyard.storage_connection_string)
    batch, storage = top_words.connect()
    with batch, storage:
        yield batch, storage


def test_it_finds_the_words_and_leaves_nothing_behind(clients, tmp_path):
    batch, storage = clients
    (tmp_path / "rose.txt").write_text("Rose is a rose is a rose.\n")
    (tmp_path / "tomorrow.txt").write_text("Tomorrow, and tomorrow,\nand tomorrow\n")

    assert top_words.top_words(batch, storage, sorted(tmp_path.iterdir())) == ["3 rose", "3 tomorrow"]
    assert [*storage.list_containers(), *batch.list_pools(), *batch.list_jobs()] == []
