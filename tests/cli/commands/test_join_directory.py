"""Hosts that share a data directory, as they do with a home on NFS."""

import pytest

from batchyard.cli.admin import join_directory
from batchyard.cli.errors import CommandError
from batchyard.client.datadir import DataDirectory
from batchyard.host.home import Home


@pytest.fixture
def data(tmp_path):
    return DataDirectory(tmp_path / "data")


@pytest.fixture
def claim_on(data, monkeypatch):
    def claim(host):
        monkeypatch.setattr(join_directory, "host_folder_name", lambda: host)
        return join_directory.claim(data)

    return claim


def test_each_host_has_its_own_directory_whichever_comes_back_first(claim_on):
    with claim_on("ash") as ash, claim_on("birch") as birch:
        assert (ash.name, birch.name) == ("joined", "joined-birch")
    with claim_on("cedar") as cedar, claim_on("birch") as birch_again, claim_on("ash") as ash_again:
        assert (ash_again, birch_again, cedar.name) == (ash, birch, "joined-cedar")


def test_one_host_joins_only_once(claim_on):
    with claim_on("ash"), pytest.raises(CommandError, match="on this machine is using"), claim_on("ash"):
        pass


def test_a_further_host_needs_no_secret_and_then_keeps_its_own(claim_on, data):
    assert join_directory.stored_secret(data) is None
    with claim_on("ash") as ash, claim_on("birch") as birch:
        (ash / "token").write_text("first")
        assert join_directory.stored_secret(data) == "first"
        (birch / "token").write_text("second")
        assert join_directory.stored_secret(data) == "second"


@pytest.mark.parametrize(("runs_here", "expected"), [(True, "joined"), (False, "joined-birch")])
def test_the_directory_of_the_last_release_stays_with_the_host_that_uses_it(
    claim_on, data, monkeypatch, runs_here, expected
):
    home = Home(data.joined / "machine")
    home.create()
    if not runs_here:
        monkeypatch.setattr(join_directory, "_files_open_here", list)
    with home.lock(), claim_on("birch") as directory:
        assert directory.name == expected
