"""Values at the edges of every type, and documents that are made of them after the specs' own annotations."""

import json
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from batchyard.model.errors import PropertyError
from batchyard.model.specs.wire import Spec, decode

INTEGERS = [0, 1, 1, 2, 2, 3, -1, 256, 1000, -1000, 1024, 10_000, 2**31 - 1, -(2**31), 2**31, 2**63, -(2**63) - 1]
TIMES = [
    *("0001-01-01T00:00:00Z", "0001-01-01T00:00:00+23:59", "1969-12-31T23:59:59.9999999Z", "2030-02-28"),
    *("9999-12-31T23:59:59.9999999Z", "9999-12-31T23:59:59-23:59", "Fri, 31 Dec 9999 23:59:59 GMT"),
    *("Mon, 01 Jan 0001 00:00:00 +9999", "1 Jan 99999999999999999999 0:0", "2024-02-30T00:00:00Z"),
]
DURATIONS = [
    *("PT0S", "PT0.0000001S", "PT1S", "PT5M", "PT168H", "-PT1S", "P", "P8000Y", "P29000Y"),
    *("P10675199DT2H48M5.4775806S", "P10675199DT2H48M5.4775807S", "P99999999999999999999Y"),
]
WORDS = [
    *("", " ", "a", "A", "0", "-1", "0777", "007", "true", "null", ".", "a/../b", "a//b", "a/", "a=b", "*", "%", "%ff"),
    *(
        "\0",
        "a\0b",
        "\ud800",
        "\udcff",
        "é",
        "İß",
        "²",
        "٣",
        "😀",
        "\u2028",
        "a\r\nb: c",
        "\x7f",
        "'",
        '"',
        "\\",
        "{0}%s",
    ),
    *("x" * 64, "x" * 256, "é" * 200, "x" * 5000, "9" * 19, "9" * 5000, "NaN", "1e999"),
    *("batchyard://box/a", "batchyard://[", "http://[", "http://", "https://:99999999", "/", "/no/such/folder"),
]
TEXTS = [*WORDS, *TIMES, *DURATIONS, "1M", "1024T"]
# Python cannot write these as JSON, so they are put into the finished text.
_RAW = {"<deep>": "[" * 5000 + "]" * 5000, "<nested>": '{"a":' * 400 + "1" + "}" * 400, "<long>": "9" * 5000}
_ODD = [None, True, False, 1.5, -0.0, 1e308, 10**40, float("nan"), float("inf"), [], {}, [None], [[]], *_RAW]
ANYTHING = [*_ODD * 3, *INTEGERS, *TEXTS]
# Keys that the server looks for in settings which it otherwise only records.
_RECORDED_KEYS = ["imageReference", "publisher", "extensions", "name", "type", "elevationLevel", "password", "settings"]


class Documents:
    """Most of each is valid, however extreme, so that it gets past the decoder. `hints` are values by key."""

    def __init__(self, random, hints):
        self._random = random
        self._hints = hints

    def of(self, kind):
        document = self._value(kind, "")
        return self._spoiled(document) if self._random.random() < 0.3 else document

    def _value(self, kind, key):
        choose, bare = self._random.choice, _bare(kind)
        if key in self._hints and self._random.random() < 0.85:
            return choose(self._hints[key])
        if get_origin(bare) is tuple:
            return [self._value(get_args(bare)[0], key + "[]") for _ in range(choose([0, 1, 1, 2, 3]))]
        if bare is Any:
            return self._recorded()
        return self._spec(bare) if issubclass(bare, Spec) else choose(_accepted(kind))

    def _spec(self, kind):
        for share in (0.5, 0.4, 0.3, 0.3, 0.2, 0.2, 0.1):
            chosen = (field for field in _fields(kind) if field[2] or self._random.random() < share)
            document = {key: self._value(hint, key) for key, hint, _ in chosen}
            if _is_accepted(kind, document):
                break
        return document

    def _recorded(self, depth=0):
        def item():
            if depth < 2 and self._random.random() < 0.5:
                inner = self._recorded(depth + 1)
                return self._random.choice([inner, [inner]])
            return self._random.choice([None, True, 1.5, 2**64 - 1, 10**40, [], [1], "", "a", "\0", "é"])

        return {key: item() for key in self._random.sample(_RECORDED_KEYS, 2)}

    def _spoiled(self, value):
        """One value, at any depth, is replaced by anything, or gets an odd key."""
        choose = self._random.choice
        if isinstance(value, dict) and self._random.random() < 0.1:
            return value | {choose(WORDS): choose(ANYTHING)}
        if isinstance(value, dict | list) and value and self._random.random() < 0.9:
            copy, place = value.copy(), choose(list(value) if isinstance(value, dict) else range(len(value)))
            copy[place] = self._spoiled(value[place])
            return copy
        return choose(ANYTHING)


def as_json(document):
    text = json.dumps(document)
    for mark, raw in _RAW.items():
        text = text.replace(f'"{mark}"', raw)
    return text.encode()


def _bare(kind):
    while get_origin(kind) in (Annotated, Union, UnionType):
        kind = next(argument for argument in get_args(kind) if argument is not NoneType)
    return kind


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return [(field.encode_name, hints[field.name], field.required) for field in msgspec.structs.fields(kind)]


@cache
def _accepted(kind):
    bare = _bare(kind)
    values = list(bare) if issubclass(bare, StrEnum) else {int: INTEGERS, bool: [True, False], str: TEXTS}[bare]
    return [value for value in values if _is_accepted(kind, value)]


def _is_accepted(kind, value):
    try:
        decode(kind, msgspec.json.decode(json.dumps(value)))
    except (PropertyError, msgspec.DecodeError):
        return False
    return True
