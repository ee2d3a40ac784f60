"""The forms that a value may take in a job file.

Each shape turns what a person wrote into what Batch's API takes, and describes the same forms as JSON Schema.
What a shape does not recognise it passes on, for the model's own checks to refuse.
"""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec

from batchyard.cli.jobfile.shell import check_needs_no_shell
from batchyard.cli.jobfile.spelling import ALIASES, folded, iso_duration, nearest
from batchyard.model.errors import PropertyError, shorten

Schema: TypeAlias = dict[str, Any]
Steps: TypeAlias = tuple[str | int, ...]

# In a sweep, any value may come from a {name}.
_PLACEHOLDER = {"type": "string", "pattern": r"\{.+\}"}
# What other schedulers call these keys.
_SYNONYMS = {
    **dict.fromkeys(("cmd", "run", "args", "script"), "commandLine"),
    **dict.fromkeys(("after", "needs", "requires"), "dependsOn"),
    **dict.fromkeys(("array", "matrix", "grid"), "sweep"),
    **dict.fromkeys(("timeout", "timelimit"), "maxWallClockTime"),
    **dict.fromkeys(("cpu", "cores", "slots"), "cpus"),
    **dict.fromkeys(("workdir", "workingdirectory", "chdir"), "cwd"),
    **dict.fromkeys(("mem", "ram"), "memory"),
    "maxparallel": "maxParallelTasks",
    "each": "sweep",
    "name": "id",
    "nodes": "targetDedicatedNodes",
    "retries": "maxTaskRetryCount",
}
# These hold for the whole job, and other schedulers have them in each task.
_AT_THE_TOP = {
    folded(key): key for key in ("cwd", "files", "ship", "outputs", "cleanEnv", "image", "grace", "afterAny", "notify")
}


class Bare(str):
    """A scalar that was written without quotes, so that its type is still open."""


class Braced(dict[str, Any]):
    """An unquoted {name} or {}, which is a mapping to YAML, and text wherever text is expected."""


@contextmanager
def under(*steps: str | int) -> Iterator[None]:
    """Say where in the file the errors of a block belong."""
    try:
        yield
    except ValueError as fault:
        raise PropertyError(steps, str(fault)) from None
    except PropertyError as error:
        raise error.under(*steps) from None


def as_written(value: object) -> str:
    """A scalar as text, whatever it looks like."""
    if isinstance(value, Braced):
        return "{" + "".join(value) + "}"
    if isinstance(value, dict | list):
        raise ValueError("expected a single value; put text that has a colon, brackets or braces in quotes")
    return str(value) if isinstance(value, str) else json.dumps(value)


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, Bare) and value in ("", "null"))


class Shape:
    """Anything at all. Keys are left as they are, and an unquoted scalar is what it looks like."""

    def read(self, value: object) -> Any:
        if isinstance(value, dict):
            return {key: ANYTHING.read(item) for key, item in value.items()}
        if isinstance(value, list):
            return [ANYTHING.read(item) for item in value]
        if not isinstance(value, Bare):
            return value
        with suppress(msgspec.DecodeError):
            # No Batch field is a float, so 22.10 is a version, and stays text.
            return msgspec.json.decode("null" if value in ("", "~") else value.lower(), type=bool | int | None)
        return str(value)

    def inside(self, step: str | int) -> "Shape":
        """The shape of a part of what `read` returns."""
        return ANYTHING

    def schema(self, definitions: Schema) -> Schema:
        return {"type": "object"}


ANYTHING = Shape()


class Text(Shape):
    def read(self, value: object) -> Any:
        return None if _is_null(value) else as_written(value)

    def schema(self, definitions: Schema) -> Schema:
        return {"type": ["string", "number", "boolean"]}


class Verbatim(Text):
    """Text in which even null is a word."""

    def read(self, value: object) -> Any:
        return as_written(value)


class Duration(Text):
    def read(self, value: object) -> Any:
        text = super().read(ANYTHING.read(value) if value == "~" else value)
        return text if text is None or "{" in text else iso_duration(text)

    def schema(self, definitions: Schema) -> Schema:
        return {"type": "string", "pattern": r"^[Pp]|[0-9] *[A-Za-z:]|\{.+\}", "examples": ["90s", "10m", "1h30m"]}


class Arguments(Text):
    """A line that is split into words, or a list of the words."""

    def read(self, value: object) -> Any:
        return shlex.join(ListOf(Verbatim()).read(value)) if isinstance(value, list) else super().read(value)

    def schema(self, definitions: Schema) -> Schema:
        return ListOf(Text()).schema(definitions)


class Command(Arguments):
    def read(self, value: object) -> Any:
        if isinstance(value, str):
            check_needs_no_shell(value)
        return super().read(value)


class Integer(Shape):
    def read(self, value: object) -> Any:
        if isinstance(value, Bare) and (whole := re.fullmatch(r"(-?[0-9]+)\.0+", value)):
            return super().read(Bare(whole[1]))
        return as_written(value) if isinstance(value, Braced) else super().read(value)

    def schema(self, definitions: Schema) -> Schema:
        return {"anyOf": [{"type": "integer"}, _PLACEHOLDER]}


class Number(Integer):
    def schema(self, definitions: Schema) -> Schema:
        return {"anyOf": [{"type": "number"}, _PLACEHOLDER]}


class Flag(Integer):
    def read(self, value: object) -> Any:
        value = super().read(value)
        words = {"yes": True, "on": True, "no": False, "off": False}
        return words.get(value.lower(), value) if isinstance(value, str) else value

    def schema(self, definitions: Schema) -> Schema:
        return {"anyOf": [{"type": "boolean"}, _PLACEHOLDER]}


@dataclass
class OneOf(Integer):
    options: tuple[str, ...]

    def read(self, value: object) -> Any:
        value = super().read(value)
        return next((option for option in self.options if folded(option) == folded(str(value))), value)

    def schema(self, definitions: Schema) -> Schema:
        # JSON Schema's patterns have no flag to ignore case.
        any_case = "|".join("".join(f"[{c.upper()}{c.lower()}]" for c in option) for option in self.options)
        return {"anyOf": [{"enum": list(self.options)}, {"type": "string", "pattern": rf"^({any_case})$|\{{.+\}}"}]}


@dataclass
class ListOf(Shape):
    item: Shape

    def read(self, value: object) -> Any:
        if not isinstance(value, list):
            # One piece of text stands for a list of it.
            is_text = isinstance(self.item, Text) and isinstance(value, str | Braced) and not _is_null(value)
            return [self.item.read(value)] if is_text and value != "~" else super().read(value)
        items = []
        for position, item in enumerate(value):
            with under(position):
                items.append(self.item.read(item))
        return items

    def inside(self, step: str | int) -> Shape:
        return self.item

    def schema(self, definitions: Schema) -> Schema:
        item = self.item.schema(definitions)
        many = {"type": "array", "items": item}
        return {"anyOf": [item, many]} if isinstance(self.item, Text) else many


class Pairs(ListOf):
    """A list of names and values, which may be written as a mapping. The names are the user's own."""

    def read(self, value: object) -> Any:
        if isinstance(value, dict):
            value = [{"name": name, "value": "" if item == "" else item} for name, item in value.items()]
        return super().read(value)

    def schema(self, definitions: Schema) -> Schema:
        mapping = {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}
        return {"anyOf": [mapping, super().schema(definitions)]}


@dataclass
class ObjectOf(Shape):
    name: str
    fields: dict[str, Shape]
    required: tuple[str, ...] = ()
    # Keys that are left for the model to ignore or refuse.
    passed: frozenset[str] = frozenset()
    # Whether it may hold any other key as well.
    is_open: bool = False
    # The list that may be written in place of the whole.
    shorthand: str | None = None
    descriptions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._keys = {folded(key): key for key in (*self.passed, *self.fields)}
        self._aliases = {alias: key for alias, key in ALIASES.items() if key in self.fields}
        self._keys |= self._aliases

    def read(self, value: object) -> Any:
        if isinstance(value, Bare) and re.match(r"\w+:\xa0", value):
            raise ValueError("a key is followed by a no-break space (U+00A0); use ordinary spaces")
        if self.shorthand and not isinstance(value, dict):
            items = self.fields[self.shorthand].read(value)
            return None if items is None else {self.shorthand: items}
        if not isinstance(value, dict):
            return super().read(value)
        result, spellings = {}, dict[str, str]()
        for written, item in value.items():
            with under(written):
                key = self._key_for(written)
                if spellings.setdefault(key, written) != written:
                    raise ValueError(f"this key is already given, as {shorten(spellings[key])}")
                result[key] = self.inside(key).read(item)
        return result

    def inside(self, step: str | int) -> Shape:
        return self.fields.get(str(step), ANYTHING)

    def schema(self, definitions: Schema) -> Schema:
        properties = {key: shape.schema(definitions) for key, shape in self.fields.items()}
        for key, description in self.descriptions.items():
            properties[key] = {"description": description} | properties[key]
        properties |= {alias: properties[key] for alias, key in self._aliases.items()}
        definitions[self.name] = {"type": "object", "properties": properties, "additionalProperties": self.is_open}
        if self.required:
            definitions[self.name]["required"] = list(self.required)
        whole = {"$ref": f"#/$defs/{self.name}"}
        return {"anyOf": [properties[self.shorthand], whole]} if self.shorthand else whole

    def _key_for(self, written: str) -> str:
        if key := self._keys.get(folded(written)):
            return key
        if self.is_open or written.startswith("odata."):
            return written
        meant = _SYNONYMS.get(folded(written), written)
        if meant not in self.fields:
            for key, shape in self.fields.items():
                inner = shape.item if isinstance(shape, ListOf) and not isinstance(shape, Pairs) else shape
                if isinstance(inner, ObjectOf) and (found := inner._keys.get(folded(meant))) in inner.fields:
                    raise ValueError(f"no such property; the nearest is {found}, which goes under {key}")
            if found := _AT_THE_TOP.get(folded(meant)):
                raise ValueError(f"no such property; the nearest is {found}, which goes at the top of the file")
        raise ValueError(f"no such property; the nearest is {nearest(meant, [*self.fields, *self._aliases])}")
