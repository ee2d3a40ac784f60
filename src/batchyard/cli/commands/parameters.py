"""The kinds of option that commands are declared with, and the options that several take."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeAlias

import click

Decorator: TypeAlias = Callable[[Callable[..., None]], Callable[..., None]]

PATH = click.Path(path_type=Path)


class Bounded(click.IntRange):
    # Click would say that a word "is not a valid integer range", as if a range were wanted.
    name = "integer"


def choice(values: type[StrEnum]) -> "click.Choice[StrEnum]":
    return click.Choice(values, case_sensitive=False)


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
