"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from batchyard.cli.errors import InputError

Data = Annotated[
    Path | None,
    Option(metavar="DIR", help="The data directory. Default: BATCHYARD_DATA, else ~/.local/share/batchyard."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Gpus = Annotated[
    str | None,
    Option(
        metavar="N|ID,ID",
        help="A count of GPUs (0 for none) or their ids ('0,' for device 0 alone). "
        "Default: BATCHYARD_GPUS, else those that nvidia-smi finds.",
    ),
]


def split_address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:([A-Za-z0-9._-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", text)
    if match is None or not 0 < int(match[3]) < 2**16:
        raise InputError(f"{text!r} is not the address of a Ray head, such as 10.0.0.1:6379")
    return match[1] or match[2], int(match[3])
