"""Converts the plain values of a command line without Pydantic, whose import takes a third of a short command's time.

Typer still parses the line, and still judges every value that is not plainly right, so the errors are its own.
This leans on how its parameters convert values: pyproject.toml bounds its version, and a test compares the two ways.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

_LONGEST_NUMBER = 18


class _NotPlainError(Exception):
    pass


class _Converter:
    def __init__(self, in_full: Callable[[], Any]) -> None:
        self._in_full = in_full

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return () if param.multiple or param.nargs == -1 else None
        described = param.type_descriptor
        try:
            if described.is_list and isinstance(value, list | tuple):
                (kind,) = get_args(described.annotation)
                return [_plain(item, kind, described.parameter_info) for item in value]
            return _plain(value, described.annotation, described.parameter_info)
        except _NotPlainError:
            return self._in_full().coerce(value, param=param, ctx=ctx)


def convert_plainly(command: Any) -> None:
    """For a command, or a group and all of its commands."""
    for each in getattr(command, "commands", {}).values():
        convert_plainly(each)
    for parameter in command.params:
        _give_converter(parameter)
    # This one is made on demand.
    help_option = command.get_help_option
    command.get_help_option = lambda context: (option := help_option(context)) and _give_converter(option)


def _give_converter(parameter: Any) -> Any:
    converter = _Converter(parameter.get_runtime_param)
    parameter.get_runtime_param = lambda: converter
    return parameter


def _plain(text: object, kind: object, rules: Any) -> object:
    if kind is bool and isinstance(text, bool):
        return text
    has_more_rules = rules.parser or rules.path_type or rules.exists or rules.writable or rules.resolve_path
    if has_more_rules or not (rules.file_okay and rules.dir_okay and isinstance(text, str) and text.isprintable()):
        raise _NotPlainError
    if kind is str:
        return text
    if kind is Path and text and (os.access(text, os.R_OK) or not os.path.lexists(text)):
        return Path(text)
    if kind is int and text.isascii() and text.isdecimal() and len(text) <= _LONGEST_NUMBER:
        number = int(text)
        if (rules.min is None or rules.min <= number) and (rules.max is None or number <= rules.max):
            return number
    raise _NotPlainError
