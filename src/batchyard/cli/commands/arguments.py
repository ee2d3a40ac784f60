"""The arguments that name things on the server, which the shell can complete, and the way to that server."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from batchyard.cli.commands.parameters import Decorator, listed
from batchyard.cli.errors import CommandError
from batchyard.cli.output.display import Display
from batchyard.client.errors import ClientError

if TYPE_CHECKING:
    from batchyard.client.http import Client

_SECONDS_TO_COMPLETE = 3
# The earlier argument whose job or pool these belong to.
_OWNERS = {"task": "job", "node": "pool"}


@contextmanager
def session(data: Path | None, as_json: bool) -> Iterator[tuple["Client", Display]]:
    from batchyard.client.discovery import connect

    if sys.stdout is None:
        raise CommandError("standard output is closed; to discard it, send it to /dev/null")
    with connect(data) as client:
        try:
            yield client, Display(as_json)
        except BrokenPipeError:
            raise  # Click ends the program without a word.
        except OSError as error:
            raise CommandError(f"the output could not be written: {error.strerror}") from None


def completing(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Offers the ids of jobs, tasks, pools or nodes."""

    def complete(context: click.Context, _parameter: click.Parameter, incomplete: str) -> list[str]:
        from batchyard.cli.signals import TimeLimitExceeded, time_limit
        from batchyard.cli.status import lookup
        from batchyard.client.discovery import connect
        from batchyard.client.http import route

        data, owner, collection = context.params.get("data"), _OWNERS.get(kind), f"{kind}s"
        path = route(collection) if owner is None else route(f"{owner}s", context.params.get(owner) or "-", collection)
        # A key that was pressed is no occasion for an error message, or for a long wait.
        with (
            suppress(ClientError, TimeLimitExceeded),
            time_limit(_SECONDS_TO_COMPLETE),
            connect(data, start=False) as client,
        ):
            return lookup.ids(client, path, incomplete)
        return []

    return complete


def naming(kind: str, *, required: bool = True, many: bool = False) -> Decorator:
    """The argument `job`, say, or with `many` the list `jobs`."""
    settings: dict[str, Any] = {"required": required, "shell_complete": completing(kind)}
    if not many:
        return click.argument(kind, **settings)
    metavar = f"{kind.upper()}..." if required else f"[{kind.upper()}]..."
    return click.argument(f"{kind}s", nargs=-1, callback=listed, metavar=metavar, **settings)
