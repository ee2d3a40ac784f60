"""`batchyard backup`."""

import os
import shlex
import signal
from pathlib import Path
from typing import Annotated

from typer import Argument

from batchyard.cli.errors import CommandError, printable
from batchyard.cli.options import Data
from batchyard.client.datadir import DataDirectory


def backup(
    target: Annotated[Path, Argument(metavar="DIR", help="Where to put the copy. It must not exist yet.")],
    data: Data = None,
) -> None:
    """Copy the data directory, even while its server runs."""
    from batchyard.server.backup import BackupError, back_up

    # So that these too remove the unfinished copy.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    source, target = DataDirectory.find(data), Path(os.path.expanduser(target)).absolute()
    try:
        back_up(source, target)
    except BackupError as error:
        raise CommandError(f"no backup was made: {error}") from None
    print(printable(f"Copied {source.path}. To start the copy: batchyard serve --data {shlex.quote(str(target))}"))
