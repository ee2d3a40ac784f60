import io
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_BZIP2

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchyard.transfer import archives
from tests.transfer.builders import entry, link, read_tree, zipped


def test_modes_links_and_empty_folders_are_kept(tmp_path):
    data = zipped(
        entry("./", mode=stat.S_IFDIR | 0o755),
        entry("./bin/tool", b"1", stat.S_IFREG | 0o4700),
        entry("lib/data", b"2", stat.S_IFREG | 0o666),
        entry("empty/", mode=stat.S_IFDIR | 0o700),
        entry("from\\windows.sh", b"3", 0),
        link("bin/data", "../lib/data"),
    )
    archives.extract(io.BytesIO(data), tmp_path)
    assert read_tree(tmp_path) == {"bin/tool": b"1", "lib/data": b"2", "bin/data": b"2", "from/windows.sh": b"3"}
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("bin/tool", "lib/data", "from/windows.sh")]
    assert modes == [0o755, 0o644, 0o755]
    assert (tmp_path / "bin/data").is_symlink()
    assert (tmp_path / "empty").is_dir()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([entry("../out")], "leads outside"),
        ([entry("a/../../out")], "leads outside"),
        ([entry("..\\out", mode=0)], "leads outside"),
        ([entry("{outside}/out")], "leads outside"),
        ([link("up", ".."), entry("up/out")], "not a folder"),
        ([link("here", "."), entry("here/a/out")], "not a folder"),
        ([link("up", "..")], "is a link"),
        ([link("root", "/")], "is a link"),
        ([link("a/top", ".."), link("up", "a/top/..")], "is a link"),
        ([link("a", "b"), link("b", "a")], "is a link"),
        ([link("a", "b"), entry("a")], "twice"),
        ([entry("a"), entry("a/", mode=stat.S_IFDIR)], "twice"),
        ([entry("x" * 256)], "at most"),
    ],
)
def test_an_unsafe_archive_is_refused_before_anything_is_written(tmp_path, entries, words):
    for info, _ in entries:
        info.filename = info.filename.format(outside=tmp_path)
    (tmp_path / "package").mkdir()
    for action in (archives.verify, lambda file: archives.extract(file, tmp_path / "package")):
        with pytest.raises(archives.ArchiveError, match=words):
            action(io.BytesIO(zipped(*entries)))
    assert list(tmp_path.rglob("*")) == [tmp_path / "package"]


@pytest.mark.parametrize(("limit", "value"), [("ANY_RATIO_BYTES", 1000), ("MOST_BYTES", 1000), ("MOST_ENTRIES", 1)])
def test_expansion_is_limited(monkeypatch, limit, value):
    file = io.BytesIO(zipped(entry("zeros", bytes(1_000_000)), entry("other")))
    archives.verify(file)
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(archives.ArchiveError, match="the limit"):
        archives.verify(file)


def test_a_method_with_unbounded_memory_is_refused():
    info, data = entry("a", b"1")
    info.compress_type = ZIP_BZIP2
    with pytest.raises(archives.ArchiveError, match="deflate"):
        archives.verify(io.BytesIO(zipped((info, data))))


def test_any_damaged_byte_gives_a_clean_error_or_none(tmp_path):
    data, refusals = zipped(entry("é/a", b"some text" * 9), link("b", "é/a")), 0
    for position in range(len(data)):
        (tmp_path / "zip").write_bytes(data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :])
        try:
            with (tmp_path / "zip").open("rb") as file:
                archives.verify(file)
        except archives.ArchiveError:
            refusals += 1
    assert refusals > 50


def paths(*steps):
    return st.lists(st.sampled_from(steps), min_size=1, max_size=3).map("/".join)


@settings(deadline=None)
@given(st.dictionaries(paths("a", "b", "c"), st.none() | paths("a", "b", ".", ".."), max_size=4))
def test_whatever_is_accepted_stays_inside(targets):
    data = zipped(*(link(name, target) if target else entry(name) for name, target in targets.items()))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve() / "package"
        folder.mkdir()
        with suppress(archives.ArchiveError):
            archives.extract(io.BytesIO(data), folder)
        assert all(Path(os.path.realpath(path)).is_relative_to(folder) for path in folder.parent.rglob("*"))


@pytest.mark.parametrize(
    ("limit", "words"), [("MOST_ENTRIES", "too many entries"), ("LARGEST_DIRECTORY", "list of entries takes")]
)
def test_a_long_directory_is_refused_before_zipfile_loads_it(monkeypatch, limit, words):
    """The guard rests on zipfile's reading a directory in one piece."""
    data = zipped(*(entry(str(number)) for number in range(18_000)))
    archives.verify(io.BytesIO(data))
    monkeypatch.setattr(archives, limit, 10)
    with pytest.raises(archives.ArchiveError, match=words):
        archives.verify(io.BytesIO(data))
