"""Puts a sweep's values in place of the {name}s in a task. Each text is read once, so no value is ever searched."""

import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import reduce
from typing import Any, TypeAlias

from batchyard.cli.jobfile.shapes import Arguments, Duration, Shape, Steps, under
from batchyard.cli.jobfile.shell import Reading, expansion_after, reading_after
from batchyard.cli.jobfile.spelling import iso_duration, nearest
from batchyard.model.errors import PropertyError, shorten
from batchyard.model.specs.fields import LONGEST_COMMAND_LINE, split_command_line
from batchyard.model.sweep_values import variable

Values: TypeAlias = Mapping[str, str]
_Filler: TypeAlias = Callable[[Values], Any]

# What each means depends on all that comes before it in the command.
MOST_PLACEHOLDERS = 1000

# No quote, space or operator, so it is one inert word in any language.
_PLAIN = re.compile(r"[\w.,:+/=-]+")
_ANY_PLACEHOLDER = re.compile(r"(\$?)(?<!\{)\{([\w-]+)\}")
_WORDS = r"[^\W\d][\w-]*(?: [\w-]+)*"
_NAME_IN_BRACES = re.compile(rf"(?<![${{])\{{({_WORDS})\}}")
_LIKENESS_OF_A_TYPO = 0.75


class Template:
    def __init__(self, content: dict[str, Any], shape: Shape, names: Collection[str], *, is_strict: bool) -> None:
        """If strict, a {name} outside code must be known. That suits names from a file, which may lack one."""
        known = "|".join(map(re.escape, names))
        escapable = f"{known}|{_WORDS}" if is_strict else known
        self._placeholder = re.compile(rf"\{{(\{{(?:{escapable})\}})\}}|(?<!\$)\{{({known})\}}")
        for steps, text in _texts(content) if is_strict else ():
            with under(*steps):
                self._check_names(text, reduce(lambda outer, step: outer.inside(step), steps, shape), names)
        self.fill: Callable[[Values], dict[str, Any]] = self._compile(content, shape, ())
        self._check_for_typos(content, names)

    def varies(self, content: object) -> bool:
        return any(self._placeholder.search(text) for _, text in _texts(content))

    def _compile(self, content: Any, shape: Shape, steps: Steps) -> _Filler:
        if not self.varies(content):
            return lambda _: content
        if isinstance(content, dict):
            fields = {key: self._compile(item, shape.inside(key), (*steps, key)) for key, item in content.items()}
            return lambda values: {key: fill(values) for key, fill in fields.items()}
        if isinstance(content, list):
            items = [self._compile(item, shape.inside(at), (*steps, at)) for at, item in enumerate(content)]
            return lambda values: [fill(values) for fill in items]
        with under(*steps):
            fill_text = self._command(content) if isinstance(shape, Arguments) else self._text(content)

        def fill(values: Values) -> object:
            try:
                return iso_duration(fill_text(values)) if isinstance(shape, Duration) else fill_text(values)
            except ValueError as fault:
                raise PropertyError(steps, str(fault)) from None

        return fill

    def _split(self, text: str) -> tuple[list[str], list[str]]:
        """The names in a text, and the pieces around them."""
        names, pieces, position = [], [""], 0
        for match in self._placeholder.finditer(text):
            escaped, name = match.groups()
            pieces[-1] += text[position : match.start()] + (escaped or "")
            position = match.end()
            if name:
                names.append(name)
                pieces.append("")
        pieces[-1] += text[position:]
        return names, pieces

    def _text(self, text: str) -> _Filler:
        names, pieces = self._split(text)
        return lambda values: _weave(pieces, [values[name] for name in names])

    def _command(self, line: str) -> _Filler:
        words = _words(line)
        if len(self._placeholder.findall(line)) > MOST_PLACEHOLDERS:
            raise ValueError(f"a command may have {MOST_PLACEHOLDERS:,} places for values; use their variables")
        fillers = [self._argument(word, words, position) for position, word in enumerate(words)]
        return lambda values: shlex.join(fill(values) for fill in fillers)

    def _argument(self, word: str, words: list[str], position: int) -> _Filler:
        names, pieces = self._split(word)
        if not names:
            return lambda _: pieces[0]
        reading = reading_after(words[:position])
        # In `sh -c {script}` the value is not inside code; it is the code.
        if reading is Reading.TEXT or (pieces == ["", ""] and reading is not Reading.PART_OF_CODE):
            return self._text(word)
        expansions = [
            expansion_after("_".join(pieces[: at + 1]), variable(name)) if reading is Reading.SHELL else None
            for at, name in enumerate(names)
        ]
        return lambda values: _fill_code(pieces, names, expansions, values)

    def _check_names(self, text: str, shape: Shape, names: Collection[str]) -> None:
        words = _words(text) if isinstance(shape, Arguments) else [text]
        whole = {name for word in words for name in self._split(word)[0]}
        for name in self._split(" ".join(words))[0]:
            if name not in whole:
                raise ValueError(f"put {{{name}}} in quotes, as a command is split into words first")
        # GNU parallel puts its value there. Here every row would run the same command.
        if isinstance(shape, Arguments) and "{}" in words and not whole:
            first = shorten(next(iter(names)))
            raise ValueError(f"{{}} stands for no column; the first row names them and is not run, as in {{{first}}}")
        for position, word in enumerate(words):
            for match in _NAME_IN_BRACES.finditer(word):
                if match[1] not in names and _is_outside_code(words[:position], word[: match.start()]):
                    problem = f"there is no column {shorten(match[1])}, only {shorten(', '.join(names))}"
                    raise ValueError(f"{problem}. For the braces themselves, write {{{shorten(match[0])}}}")

    def _check_for_typos(self, content: object, names: Collection[str]) -> None:
        """A name that nothing uses, beside braces that nearly hold it, would run one command many times over."""
        texts = list(_texts(content))
        used = {name for _, text in texts for name in self._split(text)[0]}
        unused = [name for name in names if name not in used and not any(variable(name) in text for _, text in texts)]
        for steps, text in texts if unused else ():
            for dollar, word in _ANY_PLACEHOLDER.findall(text):
                if dollar and word in unused and not re.search(rf"\b{word}=|\b(for|read)\b.*\b{word}\s", text):
                    raise PropertyError(steps, f"${{{word}}} is left for a shell; for the sweep's value, drop the $")
                if not dollar and word not in names and (meant := nearest(word, unused, _LIKENESS_OF_A_TYPO)):
                    raise PropertyError(steps, f"the sweep has no name {word}; the nearest is {meant}")


def _words(line: str) -> list[str]:
    if len(line) > LONGEST_COMMAND_LINE:
        raise ValueError(f"must not exceed {LONGEST_COMMAND_LINE} characters")
    try:
        return split_command_line(line)
    except ValueError as fault:
        raise ValueError(f"cannot be split into words: {fault}") from None


def _is_outside_code(earlier_words: list[str], start_of_word: str) -> bool:
    reading = reading_after(earlier_words)
    return reading is Reading.TEXT or (reading is Reading.SHELL and expansion_after(start_of_word, "_") is not None)


def _weave(pieces: list[str], fillings: list[str]) -> str:
    return "".join(piece + filling for piece, filling in zip(pieces, [*fillings, ""], strict=True))


def _fill_code(pieces: list[str], names: list[str], expansions: list[str | None], values: Values) -> str:
    fillings, assignments = [], {}
    for name, expansion in zip(names, expansions, strict=True):
        if _PLAIN.fullmatch(values[name]):
            fillings.append(values[name])
        elif expansion:
            fillings.append(expansion)
            # The task has this variable too, but a wrapper such as sudo would drop it.
            assignments[name] = f"{variable(name)}={shlex.quote(values[name])}; "
        else:
            raise ValueError(
                f"{{{name}}} stands inside code, which could take this value for more than text; "
                f"pass it as an argument of its own, or read the variable {variable(name)}"
            )
    return "".join(assignments.values()) + _weave(pieces, fillings)


def _texts(content: object, steps: Steps = ()) -> Iterator[tuple[Steps, str]]:
    if isinstance(content, str):
        yield steps, content
    elif isinstance(content, dict | list):
        for step, item in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _texts(item, (*steps, step))
