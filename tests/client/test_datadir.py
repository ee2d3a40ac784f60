"""Where the data directory is."""

import os
import pwd
from pathlib import Path

import pytest

from batchyard.client.datadir import DataDirectory
from batchyard.client.errors import SettingsError


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    for name in ("HOME", "XDG_DATA_HOME", "BATCHYARD_DATA"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "home/.local/share/batchyard"),
        ({"XDG_DATA_HOME": ""}, "home/.local/share/batchyard"),
        ({"XDG_DATA_HOME": "{}/xdg"}, "xdg/batchyard"),
        ({"XDG_DATA_HOME": "{}/xdg", "BATCHYARD_DATA": "~/own"}, "home/own"),
    ],
)
def test_the_variables_choose_the_directory_and_nothing_is_made(monkeypatch, tmp_path, variables, expected):
    for name, value in ({"HOME": "{}/home"} | variables).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    assert DataDirectory.find().path == tmp_path / expected
    assert not os.listdir(tmp_path)


def test_a_user_without_a_home_must_name_a_directory(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(SettingsError, match="set BATCHYARD_DATA"):
        DataDirectory.find()
    assert DataDirectory.find(Path("/data")).path == Path("/data")
