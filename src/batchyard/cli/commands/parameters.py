"""The kinds of group and option that commands are declared with, and the options that several take."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeAlias

import click

Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)


class Group(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.write_commands(formatter, "Commands", sorted(self.commands))

    def write_commands(self, formatter: click.HelpFormatter, title: str, names: Iterable[str]) -> None:
        """Wraps a summary that Click would cut short."""
        width = max(map(len, self.commands))
        with formatter.section(title):
            formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class Bounded(click.types.IntParamType):
    """Click's own range would put the likes of 1<=x<=1000000000 in the help and in errors."""

    def __init__(self, least: int, most: int | None = None) -> None:
        self._least = least
        self._most = most

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        number = super().convert(value, param, ctx)
        if number < self._least:
            self.fail(f"it must be at least {self._least}, not {number}.", param, ctx)
        if self._most is not None and number > self._most:
            self.fail(f"it must be at most {self._most:,}, not {number}.", param, ctx)
        return number


class _Words(click.Choice[StrEnum]):
    """Two words are joined by a hyphen, or by a space as a table shows them."""

    def normalize_choice(self, choice: Any, ctx: click.Context | None) -> str:
        return super().normalize_choice(choice, ctx).replace("_", "-").replace(" ", "-")


def choice(values: type[StrEnum]) -> "click.Choice[StrEnum]":
    return _Words(values, case_sensitive=False)


def flag(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, help=help)


def repeatable(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, multiple=True, callback=listed, **settings)


def listed(_context: click.Context, _parameter: click.Parameter, values: tuple[Any, ...]) -> list[Any] | None:
    """None if there are none, as for any other parameter that is left out."""
    return list(values or ()) or None


data_option: Decorator = click.option(
    "--data",
    type=PATH,
    metavar="DIR",
    help="The data directory. Default: BATCHYARD_DATA, else ~/.local/share/batchyard.",
)
json_option = flag("--json", "as_json", help="Print JSON.")
gpus_option: Decorator = click.option(
    "--gpus",
    metavar="N|ID,ID",
    help="A count of GPUs (0 for none) or their ids ('0,' for device 0 alone). "
    "Default: BATCHYARD_GPUS, else those that nvidia-smi finds.",
)
