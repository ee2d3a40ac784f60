"""`batchyard storage`: the files in the account's own storage."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.options import AsJson, Data

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Keep files in the account's storage.")

Remote = Annotated[str, Argument(metavar="CONTAINER[/PATH]", help="It may start with batchyard://.")]


@app.command()
def put(source: Annotated[Path, Argument(metavar="FILE|FOLDER")], target: Remote, data: Data = None) -> None:
    """Store a file, or everything inside a folder.

    A file keeps its name if PATH is left out or ends in a slash. Files of the same name are replaced.
    """
    from batchyard.cli.account import storage

    storage.put(data, source, target)


@app.command()
def get(
    source: Remote,
    target: Annotated[Path, Argument(metavar="[TARGET]", help="A file, a folder, or - for standard output.")] = Path(),
    data: Data = None,
) -> None:
    """Fetch a file, or everything inside a folder or a container."""
    from batchyard.cli.account import storage

    storage.get(data, source, target)


@app.command()
def ls(
    where: Annotated[str | None, Argument(metavar="[CONTAINER[/PREFIX]]", show_default=False)] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """List the containers, or the size, time and name of each file whose name starts with PREFIX."""
    from batchyard.cli.account import storage

    storage.list_files(data, where, as_json=as_json)


@app.command()
def rm(
    target: Remote,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Allow a whole folder or container.")] = False,
    data: Data = None,
) -> None:
    """Delete a file, a folder or a container."""
    from batchyard.cli.account import storage

    storage.remove(data, target, recursive=recursive)
