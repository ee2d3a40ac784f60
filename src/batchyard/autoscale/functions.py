"""The built-in functions."""

import hashlib
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from batchyard.autoscale.errors import FormulaError, undefined
from batchyard.autoscale.values import Timestamp, Value, Vector, double, finite, show, type_name
from batchyard.model.times import Instant, parse_instant

Arguments: TypeAlias = Sequence[Value]

# W3C's format lets a date stop after the year or the month.
_PARTIAL_DATE = re.compile(r"[0-9]{4}(-[0-9]{2})?")


class StopEvaluation(Exception):  # noqa: N818
    """The formula called stop(), which is no error."""


class Functions:
    """The functions of one evaluation."""

    def __init__(self, now: Instant) -> None:
        self._now = now
        self._draws = 0
        self._table = {**_PURE, "time": self._time, "rand": self._rand}

    def call(self, name: str, arguments: Arguments) -> Value:
        function = self._table.get(name.lower())
        if function is None:
            raise undefined("function", name, self._table)
        try:
            return function(arguments)
        except FormulaError as error:
            raise FormulaError(f"{name}: {error.cause}") from None

    def _time(self, arguments: Arguments) -> Timestamp:
        match arguments:
            case []:
                return Timestamp(self._now)
            case [str(text)]:
                try:
                    return Timestamp(parse_instant(f"{text}-01-01"[:10] if _PARTIAL_DATE.fullmatch(text) else text))
                except ValueError as error:
                    raise FormulaError(f'{error}, not "{show(text)}"') from None
        raise wrong_arguments("nothing or a string", arguments)

    def _rand(self, arguments: Arguments) -> float:
        """A hash of the time, so that the core stays repeatable."""
        expect_none(arguments)
        self._draws += 1
        digest = hashlib.sha256(f"{self._now} {self._draws}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48


def wrong_arguments(wanted: str, arguments: Arguments) -> FormulaError:
    return FormulaError(f"takes {wanted}, but was given ({show(', '.join(map(type_name, arguments)))})")


def expect_none(arguments: Arguments) -> None:
    if arguments:
        raise wrong_arguments("no arguments", arguments)


def _flatten(arguments: Arguments) -> list[float]:
    if not arguments:
        raise wrong_arguments("doubles and vectors", arguments)
    numbers: list[float] = []
    for argument in arguments:
        numbers += argument if isinstance(argument, tuple) else [double(argument, "each value")]
    return numbers


def _reduce(reducer: Callable[[list[float]], float], fewest: int, arguments: Arguments) -> float:
    numbers = _flatten(arguments)
    if len(numbers) < fewest:
        raise FormulaError(f"needs {fewest} or more values, but was given {len(numbers)}")
    try:
        return finite(float(reducer(numbers)))
    except OverflowError:
        return finite(math.inf)


def _mean(numbers: list[float]) -> float:
    return math.fsum(numbers) / len(numbers)


def _deviation(numbers: list[float]) -> float:
    return math.dist(numbers, [_mean(numbers)] * len(numbers)) / math.sqrt(len(numbers) - 1)


def _logarithm(logarithm: Callable[[float], float], arguments: Arguments) -> float | Vector:
    numbers = _flatten(arguments)
    if numbers and min(numbers) <= 0:
        raise FormulaError(f"needs values above 0, not {show(min(numbers))}")
    if len(arguments) == 1 and isinstance(arguments[0], float):
        return logarithm(arguments[0])
    return tuple(map(logarithm, numbers))


def _whole(rounder: Callable[[float], float], arguments: Arguments) -> float:
    match arguments:
        case [float(number)]:
            return float(rounder(number))
    raise wrong_arguments("one double", arguments)


def _round_half_away(number: float) -> float:
    fraction, whole = math.modf(number)
    return whole + math.trunc(2 * fraction)


def _percentile(arguments: Arguments) -> float:
    """By nearest rank, so the answer is always one of the elements."""
    vector, percent = _vector_and_double(arguments)
    if not 0 <= percent <= 100:
        raise FormulaError(f"the percentile must be from 0 to 100, not {show(percent)}")
    return sorted(vector)[max(math.ceil(percent * len(vector) / 100) - 1, 0)]


def _element(arguments: Arguments) -> float:
    vector, index = _vector_and_double(arguments)
    if not 0 <= index < len(vector):
        raise FormulaError(f"the index must be from 0 to {len(vector) - 1}, not {show(index)}")
    return vector[int(index)]


def _vector_and_double(arguments: Arguments) -> tuple[Vector, float]:
    match arguments:
        case [(), float()]:
            raise FormulaError("the vector is empty")
        case [tuple(vector), float(number)]:
            return vector, number
    raise wrong_arguments("a vector and a double", arguments)


def _stop(arguments: Arguments) -> Value:
    expect_none(arguments)
    raise StopEvaluation


_PURE: dict[str, Callable[[Arguments], Value]] = {
    "avg": partial(_reduce, _mean, 1),
    "len": partial(_reduce, len, 0),
    "max": partial(_reduce, max, 1),
    "min": partial(_reduce, min, 1),
    "norm": partial(_reduce, lambda numbers: math.hypot(*numbers), 0),
    "range": partial(_reduce, lambda numbers: max(numbers) - min(numbers), 1),
    "std": partial(_reduce, _deviation, 2),
    "sum": partial(_reduce, math.fsum, 0),
    "lg": partial(_logarithm, math.log2),
    "ln": partial(_logarithm, math.log),
    "log": partial(_logarithm, math.log10),
    "ceil": partial(_whole, math.ceil),
    "floor": partial(_whole, math.floor),
    "round": partial(_whole, _round_half_away),
    "percentile": _percentile,
    "val": _element,
    "stop": _stop,
}
