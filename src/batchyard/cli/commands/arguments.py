"""The arguments that name things on the server, which the shell can complete, and the way to that server."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context

from batchyard.cli.errors import CommandError
from batchyard.cli.output.display import Display
from batchyard.client.errors import ClientError

if TYPE_CHECKING:
    from batchyard.client.http import Client

_SECONDS_TO_COMPLETE = 3


@contextmanager
def session(data: Path | None, as_json: bool) -> Iterator[tuple["Client", Display]]:
    from batchyard.client.discovery import connect

    if sys.stdout is None:
        raise CommandError("standard output is closed; to discard it, send it to /dev/null")
    with connect(data) as client:
        try:
            yield client, Display(as_json)
        except BrokenPipeError:
            raise  # Typer ends the program without a word.
        except OSError as error:
            raise CommandError(f"the output could not be written: {error.strerror}") from None


def completing(collection: str, owner: str | None = None) -> Callable[[Context, str], list[str]]:
    """Offers the ids in a collection, which may belong to the job or pool that an earlier argument names."""

    def complete(context: Context, incomplete: str) -> list[str]:
        from batchyard.cli.signals import TimeLimitExceeded, time_limit
        from batchyard.cli.status import lookup
        from batchyard.client.discovery import connect
        from batchyard.client.http import route

        data = context.params.get("data")
        path = route(collection) if owner is None else route(f"{owner}s", context.params.get(owner) or "-", collection)
        # A key that was pressed is no occasion for an error message, or for a long wait.
        with (
            suppress(ClientError, TimeLimitExceeded),
            time_limit(_SECONDS_TO_COMPLETE),
            connect(Path(data) if data else None, start=False) as client,
        ):
            return lookup.ids(client, path, incomplete)
        return []

    return complete


def _naming(metavar: str, collection: str, owner: str | None = None) -> Any:
    return Argument(metavar=metavar, show_default=False, autocompletion=completing(collection, owner))


Job = Annotated[str, _naming("JOB", "jobs")]
Jobs = Annotated[list[str], _naming("JOB", "jobs")]
OptionalJob = Annotated[str | None, _naming("JOB", "jobs")]
OptionalTask = Annotated[str | None, _naming("TASK", "tasks", "job")]
OptionalTasks = Annotated[list[str] | None, _naming("TASK", "tasks", "job")]
Pool = Annotated[str, _naming("POOL", "pools")]
Pools = Annotated[list[str], _naming("POOL", "pools")]
OptionalPool = Annotated[str | None, _naming("POOL", "pools")]
OptionalNode = Annotated[str | None, _naming("NODE", "nodes", "pool")]
