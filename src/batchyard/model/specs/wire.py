"""Reads request bodies into typed specs, as leniently as real clients need, and writes specs back out.

msgspec's own decoder cannot fold the case of enums, skip read-only keys or suggest a key, so a reader
is compiled for each type from its annotations.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Generic, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from batchyard.model.errors import PropertyError, shorten

# The field that marks what was made through `batchyard intercept`. It is stored, and no client reads or writes it.
INTERCEPTED = "intercepted"

_Reader = Callable[[Any], Any]
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_DECIMAL = re.compile(r"[+-]?[0-9]{0,19}\.?[0-9]{1,19}")


class Spec(msgspec.Struct, rename="camel", kw_only=True, omit_defaults=True, frozen=True, gc=False):
    """Something that a client wrote, in Batch's field names."""

    # Keys that come back when a client sends what it read.
    ignored: ClassVar[frozenset[str]] = frozenset()
    # Keys of the Batch API that Batchyard has no behaviour for. An empty or false value asks for none, and passes.
    refused: ClassVar[frozenset[str]] = frozenset()
    # In an update: keys of the resource that it cannot change.
    fixed: ClassVar[frozenset[str]] = frozenset()

    def check(self) -> None:
        """Raise PropertyError if the fields contradict each other."""


@dataclass(frozen=True)
class Check:
    """In an Annotated type: a function that returns the value in its normal form, or raises ValueError."""

    normalise: _Reader
    is_duration: bool = False


SpecT = TypeVar("SpecT", bound=Spec)
T = TypeVar("T")


class Compiler(ABC, Generic[T]):
    """The one walk over a spec's annotations, from the leaves up. A subclass says what each kind of type becomes."""

    def __init__(self) -> None:
        self.compile: Callable[[Any], T] = cache(self._compile)

    def _compile(self, kind: Any) -> T:
        origin, arguments = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self.checked(self.compile(arguments[0]), arguments[1:])
        if kind in _SCALAR_READERS:
            return self.scalar(kind)
        if origin in (Union, UnionType):
            (present,) = (argument for argument in arguments if argument is not NoneType)
            return self.compile(present)
        if origin is tuple:
            return self.list_of(arguments[0], self.compile(arguments[0]))
        if issubclass(kind, StrEnum):
            return self.enum(kind)
        hints = get_type_hints(kind, include_extras=True)
        declared = [field for field in msgspec.structs.fields(kind) if field.name != INTERCEPTED]
        fields = {field.encode_name: self.compile(hints[field.name]) for field in declared}
        return self.spec(kind, fields, [field.encode_name for field in declared if field.required])

    @abstractmethod
    def scalar(self, kind: object) -> T:
        """For str, int, int | float, bool or Any."""

    @abstractmethod
    def checked(self, inner: T, checks: tuple[Check, ...]) -> T: ...

    @abstractmethod
    def list_of(self, kind: object, item: T) -> T:
        """`kind` is the type of an item."""

    @abstractmethod
    def enum(self, kind: type[StrEnum]) -> T: ...

    @abstractmethod
    def spec(self, kind: type[Spec], fields: dict[str, T], required: list[str]) -> T:
        """The keys are Batch's names."""


def decode(kind: type[SpecT], body: object) -> SpecT:
    """Turn parsed JSON into a spec, or raise a PropertyError that names the field."""
    spec: SpecT = _read_at((), _reader(kind), body)
    return spec


def encode(spec: msgspec.Struct) -> dict[str, Any]:
    """The JSON form of a spec, with its defaults filled in and nothing that is unset."""
    pairs = zip(spec.__struct_encode_fields__, msgspec.structs.astuple(spec), strict=True)
    return {
        key: _encode_value(value) for key, value in pairs if value is not None and value != () and key != INTERCEPTED
    }


def updated(spec: SpecT, update: Spec, *, keep_unset: bool) -> SpecT:
    """A spec with the fields of an update in place of its own."""
    values = msgspec.structs.asdict(update)
    if keep_unset:
        values = {name: value for name, value in values.items() if value is not None}
    return msgspec.structs.replace(spec, **values)


def _encode_value(value: object) -> object:
    if isinstance(value, msgspec.Struct):
        return encode(value)
    if isinstance(value, tuple):
        return [_encode_value(item) for item in value]
    return value.value if isinstance(value, StrEnum) else value


def _read_at(path: tuple[str | int, ...], read: _Reader, value: object) -> Any:
    try:
        return read(value)
    except ValueError as fault:
        raise PropertyError(path, str(fault), value) from None
    except PropertyError as error:
        raise error.under(*path) from None


class _ReaderCompiler(Compiler[_Reader]):
    def scalar(self, kind: object) -> _Reader:
        return _SCALAR_READERS[kind]

    def checked(self, inner: _Reader, checks: tuple[Check, ...]) -> _Reader:
        def read(value: object) -> object:
            value = inner(value)
            for check in checks:
                value = check.normalise(value)
            return value

        return read

    def list_of(self, kind: object, item: _Reader) -> _Reader:
        def read(value: object) -> tuple[object, ...]:
            if not isinstance(value, list):
                raise ValueError("expected a list")
            return tuple(_read_at((position,), item, each) for position, each in enumerate(value))

        return read

    def enum(self, kind: type[StrEnum]) -> _Reader:
        members = {member.lower(): member for member in kind}

        def read(value: object) -> StrEnum:
            if isinstance(value, str) and value.lower() in members:
                return members[value.lower()]
            raise ValueError(f"expected one of {', '.join(kind)}")

        return read

    def spec(self, kind: type[Spec], fields: dict[str, _Reader], required: list[str]) -> _Reader:
        return _SpecReader(kind, fields, required)


_reader = _ReaderCompiler().compile


class _SpecReader:
    def __init__(self, kind: type[Spec], fields: dict[str, _Reader], required: list[str]) -> None:
        names = dict(zip(kind.__struct_encode_fields__, kind.__struct_fields__, strict=True))
        self._kind = kind
        self._fields = {key: (names[key], read) for key, read in fields.items()}
        self._required = required

    def __call__(self, body: object) -> Spec:
        if not isinstance(body, dict):
            raise ValueError("expected an object")
        values = {}
        for key, value in body.items():
            if key not in self._fields:
                self._pass_over(str(key), value)
            elif value is not None:
                name, read = self._fields[key]
                values[name] = _read_at((key,), read, value)
        for key in self._required:
            if body.get(key) is None:
                raise PropertyError((key,), "this property is required", code="MissingRequiredProperty")
        spec = self._kind(**values)
        spec.check()
        return spec

    def _pass_over(self, key: str, value: object) -> None:
        if key in self._kind.ignored or key.startswith("odata."):
            return
        if key in self._kind.refused:
            if not value:
                return
            problem = "Batchyard does not support this setting"
        elif key in self._kind.fixed:
            problem = "this request cannot change it"
        else:
            known = {name.lower(): name for name in (*self._fields, *self._kind.refused)}
            nearest = get_close_matches(shorten(key).lower(), known, n=1, cutoff=0)
            problem = "no such property" + (f"; the nearest is {known[nearest[0]]}" if nearest else "")
        raise PropertyError((key,), problem, code="UnsupportedProperty")


def _read_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("expected a string")
    if "\0" in value:
        raise ValueError("must not contain a NUL character")
    return value


def _read_integer(value: object) -> int:
    if isinstance(value, str) and _INTEGER.fullmatch(value):
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int):
        raise ValueError("expected an integer")
    if not -(2**31) <= value < 2**31:
        raise ValueError("must fit in 32 bits")
    return value


def _read_number(value: object) -> float:
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        return float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("expected a number")
    return value


def _read_flag(value: object) -> bool:
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    if not isinstance(value, bool):
        raise ValueError("expected true or false")
    return value


_SCALAR_READERS: dict[object, _Reader] = {
    str: _read_text,
    int: _read_integer,
    int | float: _read_number,
    bool: _read_flag,
    Any: lambda value: value,
}
