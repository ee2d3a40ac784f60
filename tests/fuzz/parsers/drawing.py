"""Seeded inputs. Hypothesis takes a millisecond to draw what most of these parsers read in a hundredth of that."""

import os
from contextlib import contextmanager
from random import Random

FIRST, LAST = map(int, os.environ.get("BATCHYARD_FUZZ_SEEDS", "0-0").split("-"))
# Digits that int() takes or refuses, a byte that is not UTF-8, and what ends a line in one library and not in another.
ODD = ("", " ", "\n", "\r", "\t", "\x0c", "\u2028", "\xa0", "\u0663", "\u00b2", "é", "\udcff", "0", "-1", "9" * 5000)


def draws(count):
    for seed in range(FIRST, LAST + 1):
        yield from [Random(seed)] * count


def joined(draw, pieces, most=6):
    return "".join(draw.choices(pieces, k=draw.randint(0, most)))


def near(samples, count, odd=ODD):
    """Valid texts with a few pieces cut out, swapped or put in, as these reach further than noise does."""
    pieces = (*odd, *sorted({char for sample in samples for char in sample if not char.isalpha()}))
    for draw in draws(count):
        text = draw.choice(samples)
        for _ in range(draw.randint(0, 3)):
            start, other = draw.randint(0, len(text)), draw.choice(samples)
            piece = draw.choice(pieces) if draw.random() < 0.7 else other[draw.randrange(len(other)) :][:8]
            text = text[:start] + piece + text[start + draw.choice((0, 0, 1, 3)) :]
        yield text


@contextmanager
def showing(given):
    try:
        yield
    except BaseException as error:
        error.add_note(f"The input: {given!r:.2000}")
        raise


def assert_read_or_refused(read, texts, refusal, saying=""):
    """Both must happen, or the texts would test little. A subclass of the refusal is some library's own error."""
    outcomes = set()
    for text in texts:
        with showing(text):
            words = None
            try:
                read(text)
            except refusal as error:
                if type(error) is not refusal:
                    raise
                words = str(error)
            assert words is None or (saying in words and not any(each in words for each in _PYTHONS_OWN)), words
            outcomes.add(words is None)
    assert outcomes == {True, False}


_PYTHONS_OWN = ("invalid literal", "could not convert", "set_int_max_str_digits", "to unpack", "embedded null")
