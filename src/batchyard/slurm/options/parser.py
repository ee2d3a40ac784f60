"""Reads options as getopt_long does, up to the first word that is none."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from batchyard.slurm.errors import SlurmError
from batchyard.slurm.options.table import REFUSED, SERVED, VARIABLES, Option, options_of

# By long name. A flag, or an option whose value was left out, is True.
Given = dict[str, Any]

BAD_OPTION = 255
_LONGEST_SHOWN = 200

_SYNONYMS = {"tasks-per-node": "ntasks-per-node", "usage": "help", "cluster": "clusters", "cpu_bind": "cpu-bind"}
# Ways to say one thing. One source may use one of them, and replaces what weaker sources said in any.
_RIVALS = (("mem", "mem-per-cpu", "mem-per-gpu"), ("cpus-per-task", "cpus-per-gpu"), ("gres", "gpus-per-node"))


def parse(command: str, arguments: Iterable[str]) -> tuple[Given, list[str]]:
    """Also returns the words after the options."""
    options, words = options_of(command), deque(arguments)
    given: Given = {}
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.popleft()
        if word == "--":
            break
        for option, value in _long(options, word) if word.startswith("--") else _short(options, word):
            if value is None and option.read and not option.is_optional and option.fate != REFUSED:
                if not words:
                    raise SlurmError(f"--{option.name} needs a value", BAD_OPTION)
                value = words.popleft()
            _set(given, option, value)
    return given, list(words)


def from_variables(command: str, variables: Mapping[str, str]) -> Given:
    options = options_of(command)
    given: Given = {}
    for variable, name in VARIABLES[command].items():
        option, value = options[name], variables.get(variable)
        is_flag = option.read is None or name == "exclusive"
        if value is None or (value.lower() in ("0", "no") if is_flag else not value):
            continue
        try:
            _set(given, option, None if is_flag else value)
        except SlurmError as error:
            raise SlurmError(f"{variable}: {error}", error.status) from None
    return given


def merge(*sources: Given) -> Given:
    """The weakest comes first."""
    merged: Given = {}
    for source in sources:
        for rivals in _RIVALS:
            named = [name for name in rivals if name in source]
            if len(named) > 1 and not (named[0] == "gres" and source["gres"] == source["gpus-per-node"]):
                raise SlurmError(f"--{named[0]} and --{named[1]} cannot be combined")
            if named:
                merged = {name: value for name, value in merged.items() if name not in rivals}
        merged |= source
    return merged


def help_text(command: str, operands: str) -> str:
    lines = [f"Usage: {command} [OPTION...] {operands}", "", f"This is Batchyard's {command}. It serves:"]
    for option in options_of(command).values():
        if option.fate == SERVED:
            letter = f"-{option.letter}," if option.letter else ""
            value = "" if option.read is None else "[=X]" if option.is_optional else "=X"
            lines.append(f"  {letter:3} --{option.name + value:22} {option.note}")
    return "\n".join((*lines, "", "Other options are accepted if they cannot matter, and otherwise refused."))


def _long(options: dict[str, Option], word: str) -> Iterator[tuple[Option, str | None]]:
    name, equals, value = word[2:].partition("=")
    matches = [name] if name in options else [each for each in options if name and each.startswith(name)]
    meanings = sorted({_SYNONYMS.get(each, each) for each in matches})
    if len(meanings) > 1:
        raise SlurmError(f"--{name} is ambiguous: it could be --{', --'.join(meanings)}", BAD_OPTION)
    if not matches:
        from difflib import get_close_matches

        guess = "".join(f". Did you mean --{each}?" for each in get_close_matches(name[:40], options, 1, 0.75))
        raise SlurmError(f"unrecognized option '--{name}'{guess}", BAD_OPTION)
    option = options[matches[0]]
    if equals and option.read is None:
        raise SlurmError(f"--{option.name} takes no value", BAD_OPTION)
    yield option, value if equals else None


def _short(options: dict[str, Option], word: str) -> Iterator[tuple[Option, str | None]]:
    for end, letter in enumerate(word[1:], 2):
        option = next((each for each in options.values() if each.letter == letter), None)
        if option is None:
            raise SlurmError(f"unrecognized option '-{letter}'", BAD_OPTION)
        if option.read is not None:
            yield option, word[end:] or None
            return
        yield option, None


def _set(given: Given, option: Option, value: str | None) -> None:
    if option.fate == REFUSED:
        raise SlurmError(f"Batchyard does not serve --{option.name}. {option.note}")
    if option.name == "no-requeue":
        given["requeue"] = False
        return
    try:
        given[_SYNONYMS.get(option.name, option.name)] = (
            option.read(value) if option.read and value is not None else True
        )
    except ValueError as error:
        # Slurm leaves an array's indexes to its server, whose refusals have the status 1.
        status = 1 if option.name == "array" else BAD_OPTION
        shown = value if len(value or "") <= _LONGEST_SHOWN else f"{value:.{_LONGEST_SHOWN}}..."
        raise SlurmError(f"invalid --{option.name} '{shown}': {error}", status) from None
