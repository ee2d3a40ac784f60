"""Reads a YAML or JSON file without guessing at types, and finds the line of any value in it.

YAML would turn the id 007 into 7 and the command `true` into a boolean. Here a scalar stays as it was written
until the type of its field says otherwise.
"""

import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from batchyard.cli.errors import InputError
from batchyard.cli.jobfile.checks import read_within
from batchyard.cli.jobfile.shapes import Bare, Braced, Steps
from batchyard.cli.jobfile.spelling import ALIASES, folded
from batchyard.model.errors import shorten

LARGEST_FILE = 128 * 1024 * 1024
# YAML's parser reads about 200 kB a second, and takes a hundred times the file's size in memory.
LARGEST_YAML = 8 * 1024 * 1024
# Only that parser knows lines, so the fault in a larger file of JSON is reported by its keys alone.
_LARGEST_LOCATED = 256 * 1024
_STANDARD_TAGS = "tag:yaml.org,2002:"
# A value weighs this much beyond its characters.
_WEIGHT_OF_A_VALUE = 100
_MOST_FROM_ALIASES = 2_000_000
_TOO_MANY = f"aliases expand to too many values; the limit is {_MOST_FROM_ALIASES:,}"
_DEEPEST_NESTING = 64
_MOST_SEARCHED_FOR_A_HINT = 1000
_TOO_DEEP = f"the file is nested too deeply, or an alias contains itself; the limit is {_DEEPEST_NESTING} levels"
_MISPLACED_SPACE = re.compile(r"^ *(- +)?(-|\w+:)?\xa0", re.MULTILINE)
# What on the line of a syntax error is its likely cause.
_FENCE = {"^```": "remove the lines of backquotes, which belong to Markdown"}
_JSON_HINTS = _FENCE | {r"^\s*(//|/\*|#)": "JSON has no comments, and YAML does"}
_YAML_HINTS = _FENCE | {
    r"^ *\t": "indent with spaces, not tabs",
    r"\{[\w-]+\}": "put text that has a {name} in quotes",
    r"\w: .*: ": "put text that has a colon and a space in quotes",
    r"[:,\[-] *\*[./*]": "put a pattern that starts with * in quotes",
}


class _Value(NamedTuple):
    content: object
    # With every alias written out.
    weight: int
    depth: int


class Document:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._text = self._read()
        # By the node's id. An alias is the same node again, so a bomb is weighed without being expanded.
        self._values: dict[int, _Value] = {}
        self._mappings: dict[int, dict[str, tuple[Node, Node]]] = {}
        # A merge copies its entries, so these are counted as they are made.
        self._merged = 0
        self._is_large_json = False

    def content(self) -> object:
        """The file as JSON values, with each unquoted scalar as Bare text."""
        try:
            return self._parse()
        except RecursionError:
            raise self._error(1, _TOO_DEEP) from None

    def locate(self, steps: Steps) -> str:
        """FILE:LINE of a value, or of the nearest enclosing one that the file has."""
        if self._is_large_json:
            return str(self._path)
        try:
            node = self._root
        except InputError:
            # JSON allows a few characters that YAML does not.
            return str(self._path)
        line = _line(node) if node else 1
        for step in steps:
            if isinstance(node, SequenceNode):
                # A list may stand for a mapping that holds it, as in dependsOn.
                if isinstance(step, int) and step < len(node.value):
                    node = node.value[step]
                    line = _line(node)
            elif isinstance(node, MappingNode) and (entry := self._entry(node, step)):
                key, node = entry
                line = _line(key)
            else:
                break
        return f"{self._path}:{line}"

    def _entry(self, node: MappingNode, step: str | int) -> tuple[Node, Node] | None:
        entries = self._entries(node)
        if isinstance(step, int):
            # A mapping may stand for a list, as in environmentSettings.
            return list(entries.values())[step] if step < len(entries) else None
        spellings = {folded(step), *(alias for alias, key in ALIASES.items() if key == step)}
        return entries.get(step) or next((entries[key] for key in entries if folded(key) in spellings), None)

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._path}:{line}: {cause}")

    def _hint(self, line: int, hints: dict[str, str]) -> str:
        text = "".join(self._text.split("\n")[line - 1 : line])[:_MOST_SEARCHED_FOR_A_HINT]
        return next((f"; {hint}" for pattern, hint in hints.items() if re.search(pattern, text)), "")

    def _read(self) -> str:
        try:
            raw = read_within(self._path, LARGEST_FILE)
        except OSError as error:
            raise InputError(f"cannot read {self._path}: {error.strerror}") from None
        if raw is None:
            raise InputError(f"{self._path} is over {LARGEST_FILE >> 20} MiB, the limit for a job file; use a sweep")
        try:
            # JSON and YAML define a file's encoding alike. The YAML reader's own decoding lacks UTF-32.
            return io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw)).read().lstrip("\ufeff")
        except UnicodeDecodeError as error:
            line = error.object[: error.start].decode(error.encoding).count("\n") + 1
            raise self._error(line, f"this is not {error.encoding.upper()} text; save the file as UTF-8") from None

    def _parse(self) -> object:
        is_large = len(self._text) > _LARGEST_LOCATED
        # JSON is also YAML, but its own parser is a hundred times faster.
        try:
            content = json.loads(self._text, object_pairs_hook=_unique, parse_int=Bare, parse_float=Bare)
            if not _is_too_deep(content):
                self._is_large_json = is_large
                return content
            if is_large:
                raise InputError(f"{self._path}: {_TOO_DEEP}")
        except json.JSONDecodeError as error:
            if self._path.suffix.lower() == ".json" and self._text.strip():
                is_comma = (
                    error.doc[: error.pos + 1].endswith(("}", "]")) and error.doc[: error.pos].rstrip()[-1:] == ","
                )
                cause = "remove the comma before this bracket" if is_comma else error.msg
                hint = self._hint(error.lineno, _JSON_HINTS)
                raise self._error(error.lineno, f"invalid JSON at column {error.colno}: {cause}{hint}") from None
        except KeyError as repeated:
            # Otherwise the YAML reader reports it, with its line.
            if is_large:
                raise InputError(f"{self._path}: an object has the key {shorten(repeated.args[0])} twice") from None
        if len(self._text) > LARGEST_YAML:
            limit = f"{LARGEST_YAML >> 20} MiB, the limit for YAML"
            raise InputError(f"{self._path} is over {limit}; use a sweep, or write the file as JSON")
        return self._value(self._root).content if self._root else None

    @cached_property
    def _root(self) -> Node | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                root: Node | None = YAML(typ="safe", pure=True).compose(self._text)
        except MarkedYAMLError as error:
            context = f" ({error.context}, line {error.context_mark.line + 1})" if error.context_mark else ""
            # A badly indented block of text has only the first half.
            mark, problem = error.problem_mark or error.context_mark, error.problem or error.context
            line, context = mark.line + 1, context if error.problem else ""
            # The parser takes such a space for text, and stumbles only later.
            if (space := _MISPLACED_SPACE.search(self._text)) and space.start() <= mark.index:
                line = self._text.count("\n", 0, space.start()) + 1
                raise self._error(line, "invalid YAML: a no-break space (U+00A0); use ordinary spaces") from None
            raise self._error(line, f"invalid YAML: {problem}{context}{self._hint(line, _YAML_HINTS)}") from None
        except ReaderError as error:
            line = self._text.count("\n", 0, error.position) + 1
            hint = "" if error.character else "; save the file as UTF-8"
            raise self._error(line, f"YAML does not allow the character U+{error.character:04X}{hint}") from None
        except (YAMLError, ValueError, OverflowError, AssertionError) as error:
            raise InputError(f"{self._path}: invalid YAML: {error}") from None
        return root

    def _value(self, node: Node) -> _Value:
        if id(node) not in self._values:
            # A lone "!" is a tag too, which the parser would drop without a trace.
            if not str(node.tag).startswith(_STANDARD_TAGS) or self._text.startswith("! ", node.start_mark.index):
                raise self._error(_line(node), "YAML reads a leading ! as a tag; put the text in quotes")
            value = self._values[id(node)] = _scalar(node) if isinstance(node, ScalarNode) else self._collection(node)
            if value.weight > (len(self._text) + _MOST_FROM_ALIASES) * _WEIGHT_OF_A_VALUE:
                raise self._error(_line(node), _TOO_MANY)
            if value.depth > _DEEPEST_NESTING:
                raise self._error(_line(node), _TOO_DEEP)
        return self._values[id(node)]

    def _collection(self, node: Node) -> _Value:
        entries = self._entries(node) if isinstance(node, MappingNode) else None
        nodes = node.value if entries is None else [value for _, value in entries.values()]
        parts = [self._value(part) for part in nodes]
        items = [part.content for part in parts]
        content: object = items
        if entries is not None:
            # In {name}, YAML sees a key without a value.
            is_braced = self._text[node.start_mark.index : node.end_mark.index] == "{" + "".join(entries) + "}"
            content = (Braced if is_braced else dict)(zip(entries, items, strict=True))
        weight = _WEIGHT_OF_A_VALUE + sum(part.weight for part in parts) + sum(map(len, entries or ()))
        return _Value(content, weight, 1 + max((part.depth for part in parts), default=0))

    def _entries(self, node: MappingNode) -> dict[str, tuple[Node, Node]]:
        if id(node) in self._mappings:
            return self._mappings[id(node)]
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
                self._merged += len(entries)
                if self._merged > _MOST_FROM_ALIASES:
                    raise self._error(_line(node), _TOO_MANY)
        self._mappings[id(node)] = entries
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
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return mapping


def _scalar(node: ScalarNode) -> _Value:
    # A character beyond 16 bits may be escaped as two halves.
    text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return _Value(text if node.style else Bare(text), _WEIGHT_OF_A_VALUE + len(text), 0)


def _is_too_deep(content: object) -> bool:
    level = [content]
    for _ in range(_DEEPEST_NESTING + 1):
        containers = (item for item in level if isinstance(item, dict | list))
        level = [part for item in containers for part in (item.values() if isinstance(item, dict) else item)]
    return bool(level)
