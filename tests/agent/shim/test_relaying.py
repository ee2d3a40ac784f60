"""Whatever step a shim is killed at, the agent finishes its copy with no byte lost or doubled."""

import itertools
import os
import select
from contextlib import ExitStack, suppress

import pytest

from batchyard.agent.shim import relaying, stash
from batchyard.agent.shim.metering import Meter
from batchyard.host.descriptors import Descriptor


class Killed(BaseException):
    pass


class DyingOs:
    """Dies after so many calls. Files take three bytes at a time."""

    def __init__(self, calls):
        self.calls = calls

    def __getattr__(self, name):
        if not callable(real := getattr(os, name)):
            return real

        def call(*arguments, **keywords):
            if not self.calls:
                raise Killed
            self.calls -= 1
            return real(arguments[0], arguments[1][:3]) if name == "write" else real(*arguments, **keywords)

        return call


def test_no_byte_is_lost_or_doubled_at_any_step(tmp_path, monkeypatch):
    for calls in itertools.count():
        path, sent, dying = tmp_path / str(calls), b"earlier\n", DyingOs(calls)
        path.write_bytes(sent)
        with ExitStack() as stack:
            opened = (os.open(path, os.O_RDWR | os.O_APPEND), *os.pipe(), relaying.new_buffer())
            file, outlet, inlet, buffer = (stack.enter_context(Descriptor(each)) for each in opened)
            relay = relaying.Relay(file, outlet, buffer, select.poll(), Meter())
            with monkeypatch.context() as patch, suppress(Killed):
                patch.setattr(relaying, "os", dying)
                for line in (b"again\n", b"again\n", b"end\n"):
                    sent += line
                    os.write(inlet, line)
                    relay.copy()
            os.write(inlet, b"unread\n")
            assert relaying.salvage(file, outlet, buffer) == (b"", 0)
        assert path.read_bytes() == sent + b"unread\n"
        if dying.calls:
            break
    assert calls > 15


def test_a_stash_gives_only_what_its_file_still_lacks(tmp_path):
    directory, path = str(tmp_path / "stash"), tmp_path / "stdout.txt"
    with path.open("ab", buffering=0) as file:
        file.write(b"one ")
        stash.put(directory, file.fileno(), b"two three")
        file.write(b"two ")
    assert stash.get(directory, path.stat()) == b"three"
    stash.remove(directory, path.stat().st_ino)
    assert not os.path.exists(directory)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_stash_that_others_can_reach_gets_nothing(tmp_path, is_link):
    (real := tmp_path / "real").mkdir()
    real.chmod(0o700 if is_link else 0o777)
    (tmp_path / "link").symlink_to(real)
    with (tmp_path / "stdout.txt").open("ab") as file:
        stash.put(str(tmp_path / "link" if is_link else real), file.fileno(), b"secret")
    assert os.listdir(real) == []
