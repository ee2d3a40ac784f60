"""Reads a YAML or JSON file without guessing at types, and finds the line of any value in it.

YAML would turn the id 007 into 7 and the command `true` into a boolean. Here a scalar stays as it was written
until the type of its field says otherwise.
"""

import codecs
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from batchyard.cli.errors import InputError
from batchyard.model.errors import shorten

Steps: TypeAlias = tuple[str | int, ...]

# UTF-32 comes first, as its little-endian mark starts with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_STANDARD_TAGS = "tag:yaml.org,2002:"
_MOST_VALUES_FROM_ALIASES = 2_000_000
_UNKNOWN = inspect.AnyType()


class _Bare(str):
    """A scalar that was written without quotes."""


class Document:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = self._read()
        self._values_left = len(self._text) + _MOST_VALUES_FROM_ALIASES

    def content(self, shape: inspect.Type) -> Any:
        """The file as JSON values, each unquoted scalar read as `shape` asks."""
        try:
            return _typed(self._parse(), shape)
        except RecursionError:
            raise self._error(1, "the file is nested too deeply, or an alias contains itself") from None

    def locate(self, steps: Steps) -> str:
        """FILE:LINE of a value, or of the nearest enclosing one that the file has."""
        try:
            node = self._root
        except InputError:
            # JSON allows a few characters that YAML does not.
            return str(self._path)
        line = _line(node) if node else 1
        for step in steps:
            if isinstance(node, MappingNode) and step in (entries := self._entries(node)):
                key, node = entries[str(step)]
                line = _line(key)
            elif isinstance(node, SequenceNode) and isinstance(step, int):
                node = node.value[step]
                line = _line(node)
            else:
                break
        return f"{self._path}:{line}"

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._path}:{line}: {cause}")

    def _read(self) -> str:
        try:
            raw = self._path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from None
        encoding = next((name for mark, name in _MARKS.items() if raw.startswith(mark)), "utf-8")
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError as error:
            line = raw[: error.start].decode(encoding, "replace").count("\n") + 1
            raise self._error(line, f"this is not {encoding.upper()} text; save the file as UTF-8") from None
        return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def _parse(self) -> object:
        # JSON is also YAML, but its own parser is a hundred times faster.
        try:
            return json.loads(self._text, object_pairs_hook=_unique, parse_int=_Bare, parse_float=_Bare)
        except json.JSONDecodeError as error:
            if self._path.suffix.lower() == ".json":
                raise self._error(error.lineno, f"invalid JSON at column {error.colno}: {error.msg}") from None
        except KeyError:
            pass  # A repeated key, which the YAML reader reports with its line.
        return self._plain(self._root) if self._root else None

    @cached_property
    def _root(self) -> Node | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                root: Node | None = YAML(typ="safe", pure=True).compose(self._text)
        except MarkedYAMLError as error:
            context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
            raise self._error(error.problem_mark.line + 1, f"invalid YAML: {error.problem}{context}") from None
        except ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            raise self._error(line, f"YAML does not allow the character U+{error.character:04X}") from None
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:
            raise InputError(f"{self._path}: invalid YAML: {error}") from None
        return root

    def _plain(self, node: Node) -> object:
        self._values_left -= 1
        if self._values_left < 0:
            raise self._error(_line(node), "aliases expand to too many values")
        # A lone "!" is a tag too, which the parser would drop without a trace.
        if not str(node.tag).startswith(_STANDARD_TAGS) or self._text.startswith("! ", node.start_mark.index):
            raise self._error(_line(node), "YAML reads a leading ! as a tag; put the text in quotes")
        if isinstance(node, MappingNode):
            return {name: self._plain(value) for name, (_, value) in self._entries(node).items()}
        if isinstance(node, SequenceNode):
            return [self._plain(item) for item in node.value]
        assert isinstance(node, ScalarNode)
        if node.style:
            # A character beyond 16 bits may be escaped as two halves.
            return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return _Bare(node.value)

    def _entries(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        entries: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(_line(key), "a key must be text; put a value that has braces in quotes")
            if key.value in entries:
                first = _line(entries[key.value][0])
                raise self._error(_line(key), f"the key {shorten(key.value)} is already given on line {first}")
            entries[key.value] = key, value
        if "<<" in entries:
            for source in self._merge_sources(entries.pop("<<")[1]):
                entries = self._entries(source) | entries
        return entries

    def _merge_sources(self, node: Node) -> Iterator[MappingNode]:
        for source in node.value if isinstance(node, SequenceNode) else [node]:
            if not isinstance(source, MappingNode):
                raise self._error(_line(source), "<< merges a mapping, or a list of them")
            yield source


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise KeyError
    return mapping


def _typed(value: object, shape: inspect.Type) -> object:
    if isinstance(shape, inspect.UnionType):
        shape = next(option for option in shape.types if not isinstance(option, inspect.NoneType))
    if isinstance(value, dict):
        fields = {field.encode_name: field.type for field in getattr(shape, "fields", ())}
        return {key: _typed(item, fields.get(key, _UNKNOWN)) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, getattr(shape, "item_type", _UNKNOWN)) for item in value]
    return _scalar(str(value), shape) if isinstance(value, _Bare) else value


def _scalar(text: str, shape: inspect.Type) -> object:
    if text in ("", "null"):
        return None
    if isinstance(shape, inspect.StrType):
        return text
    with suppress(msgspec.DecodeError):
        # No Batch field is a float, so 22.10 is a version, and stays text.
        return msgspec.json.decode("null" if text == "~" else text.lower(), type=bool | int | None)
    return text
