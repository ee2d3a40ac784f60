"""Sizes, times, addresses and names, as options and settings take them."""

from datetime import UTC, datetime
from itertools import pairwise

import httpx
import pytest

from batchyard.cli import options
from batchyard.cli.account import periods
from batchyard.cli.errors import InputError
from batchyard.host.gpus import parse_gpus
from batchyard.model.addresses import canonical_host, join_host_port
from batchyard.model.errors import PropertyError
from batchyard.model.sizes import read_size
from batchyard.model.specs import wire
from batchyard.model.specs.amounts import parse_memory
from batchyard.model.specs.runs import JobSecrets
from batchyard.model.specs.terminals import TerminalInput
from batchyard.model.specs.users import UserSpec
from batchyard.model.terminal_text import as_shown
from tests.fuzz.parsers.drawing import assert_read_or_refused, draws, joined, near

NOW = datetime(2026, 9, 14, 8, 7, tzinfo=UTC)


def notify(text):
    """An address that is taken must be one that a request can be made for. None is sent."""
    assert httpx.Request("POST", wire.decode(JobSecrets, {"notifyUrl": text}).notify_url).url.raw_host


def since(text):
    bounds = periods.bounds(text, None, "month", NOW)
    assert all(start < end and start.minute % 15 == 0 for start, end in pairwise(bounds))


def user(text):
    return wire.decode(UserSpec, dict(zip(("name", "unixUser", "maxMemory"), text.split("|"), strict=False)))


READERS = {
    "size": (lambda text: options.parse_size(text, "--size"), ("1.5 GiB", "4096"), InputError),
    "memory": (parse_memory, ("2G-16G", "0.5GB"), ValueError),
    "timeout": (options.parse_timeout, ("1h30m", "0.5"), InputError),
    "address": (options.split_address, ("head.local:6379", "[::1]:1"), InputError),
    "host": (canonical_host, ("Zoë.example.", "[fe80::1%eth0]", "127.0.0.1"), ValueError),
    "GPUs": (parse_gpus, ("4", "0,GPU-a1,"), ValueError),
    "since": (since, ("2026-08", "2026-09-01T08:00+02:00", "7d", "2026-W36"), InputError),
    "notify": (notify, ("https://ada:pw@localhost:8/a?b#c", "http://[::1]/", "http://127.0.0.1"), PropertyError),
    "user": (user, ("Ada.L|ada@example.org|64G",), PropertyError),
    "keystrokes": (lambda text: wire.decode(TerminalInput, {"data": text}), ("aGk=",), PropertyError),
}


@pytest.mark.parametrize(("read", "samples", "refusal"), READERS.values(), ids=READERS)
def test_any_text_is_read_or_refused(read, samples, refusal):
    assert_read_or_refused(read, near(samples, 80), refusal)


@pytest.mark.parametrize(
    "text", ["http://[::1]b/", "http://a..b/", "http://1\u0663/", "http://127.0.0.256/", " http://localhost/"]
)
def test_an_address_that_no_notice_could_reach_is_refused(text):
    with pytest.raises(PropertyError, match="expected a URL"):
        notify(text)


def test_every_spelling_of_a_size_gives_its_bytes():
    for draw in draws(60):
        quarters, power = draw.randint(4, 4000), draw.randint(2, 4)
        text = f"{quarters / 4}{draw.choice(('', ' '))}{' KMGT'[power]}{draw.choice(('', 'B', 'iB'))}"
        size = quarters * 1024**power // 4
        assert (read_size(text.lower()), parse_memory(f"1M-{text}")) == (size, (1024**2, size))


def test_a_timeout_is_the_sum_of_its_parts_and_an_address_comes_back():
    for draw in draws(60):
        d, h, m, s = (draw.randint(1, 99) for _ in range(4))
        assert options.parse_timeout(f"{d}d{h}H{m}m{s}s") == ((d * 24 + h) * 60 + m) * 60 + s
        address = draw.choice((f"n-{d}.local", f"127.0.{h}.{m}", f"::{s}")), draw.randint(1, 65535)
        assert options.split_address(join_host_port(*address)) == address


def test_any_output_is_shown_without_controls_and_colours_change_no_text():
    pieces = ("ab", "é", "\n", "\r", "\b", "\x1b", "[", "]", "2", "K", "A", "C", "\x07", "\x9b", "\x1b[", "\0")
    for draw in draws(150):
        assert as_shown(joined(draw, pieces, 12)).replace("\n", "").isprintable()
        parts = draw.choices(("ab", "é", "\n", "[0m"), k=5)
        assert as_shown("\x1b[1;31m".join(parts)) == "".join(parts)
