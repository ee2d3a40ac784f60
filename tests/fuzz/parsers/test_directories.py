"""What describes a task's files: the agent's manifest, its deliveries to the server, and a container's volumes."""

import csv
import os

import msgspec

from batchyard.agent.containers import volumes
from batchyard.agent.private.contents import Stamp
from batchyard.agent.private.manifest import Manifest, Survey
from batchyard.agent.private.workspace import manifest_name
from batchyard.api.native.results import _checked
from batchyard.host.descriptors import Descriptor
from batchyard.model.errors import BatchError
from batchyard.model.protocol.directories import Delivery, Entry
from tests.fuzz.parsers.drawing import assert_read_or_refused, draws, joined, near, showing

NAME = ("a", "é", "%", "%41", "\udcff", "\n", '"', "\\", " ", "/")


def test_a_name_of_any_bytes_survives_the_way_to_the_server():
    for draw in draws(60):
        entry = Entry(path=joined(draw, NAME), target=joined(draw, NAME, 2))
        assert msgspec.json.decode(msgspec.json.encode(entry.escaped()), type=Entry).unescaped() == entry


def test_any_delivery_is_read_or_refused():
    entries = (Entry(path="a/b.c", size=2, mode=0o644, version="0f"),)
    sample = msgspec.json.encode(Delivery(generation=0, rank=1, entries=entries, enclosed={"a/b.c": b"hi"})).decode()
    texts = near((sample,), 100, ("", "\udcff", "\\u0000", "\\ud800", "../", "9" * 30, "[" * 5000))
    deep = '{"unknown": ' + "[" * 5000
    assert_read_or_refused(lambda text: _checked(os.fsencode(text)), (deep, *texts), BatchError)


def test_a_manifest_comes_back_and_one_that_was_cut_short_counts_as_none(tmp_path):
    file = tmp_path / manifest_name(0)
    with Descriptor(os.open(tmp_path, os.O_RDONLY)) as folder:
        for draw in draws(15):
            survey, stamp = Survey(folder, 0), Stamp(0o100644, 1, -(2**62), 2**64 - 1, joined(draw, NAME))
            survey.manifest = Manifest(ready=1, given={joined(draw, NAME): stamp}, origins={joined(draw, NAME): 1})
            survey.save()
            assert Survey(folder, 0).manifest == survey.manifest
            os.truncate(file, draw.randrange(file.stat().st_size))
            assert Survey(folder, 0).manifest == Manifest()


def test_a_volume_keeps_its_paths_whatever_they_hold():
    for draw in draws(60):
        source, target = (f"/{joined(draw, 'a:,= é' + chr(34))}x" for _ in range(2))
        with showing(option := volumes.volume_option(source, target, "ro")):
            own = volumes.adapt([option], "/node", makes_sources=True)
            assert own == ([option], [source], {target})
            assert ":" not in source + target or "readonly" in next(csv.reader([option]))
