"""`batchyard storage`: the files in the account's own storage."""

from pathlib import Path

import click

from batchyard.cli.commands.parameters import (
    PATH,
    Group,
    data_option,
    flag,
    json_option,
)

group = Group("storage", help="Keep files in the account's storage.")


@group.command()
@click.argument("source", type=PATH, metavar="FILE|FOLDER")
@click.argument("target", metavar="CONTAINER[/PATH]")
@data_option
def put(source: Path, target: str, data: Path | None) -> None:
    """Store a file, or everything inside a folder.

    A file keeps its name if PATH is left out or ends in a slash. Files of the same name are replaced.
    CONTAINER may start with batchyard://.
    """
    from batchyard.cli.account import storage

    storage.put(data, source, target)


@group.command()
@click.argument("source", metavar="CONTAINER[/PATH]")
@click.argument("target", type=PATH, default=".", metavar="[TARGET]")
@data_option
def get(source: str, target: Path, data: Path | None) -> None:
    """Fetch a file, or everything inside a folder or a container.

    TARGET is a file, a folder, or - for standard output. CONTAINER may start with batchyard://.
    """
    from batchyard.cli.account import storage

    storage.get(data, source, target)


@group.command()
@click.argument("where", required=False, metavar="[CONTAINER[/PREFIX]]")
@json_option
@data_option
def ls(where: str | None, as_json: bool, data: Path | None) -> None:
    """List the containers, or the size, time and name of each file whose name starts with PREFIX."""
    from batchyard.cli.account import storage

    storage.list_files(data, where, as_json=as_json)


@group.command()
@click.argument("target", metavar="CONTAINER[/PATH]")
@flag("--recursive", "-r", help="Allow a whole folder or container.")
@data_option
def rm(target: str, recursive: bool, data: Path | None) -> None:
    """Delete a file, a folder or a container.

    CONTAINER may start with batchyard://.
    """
    from batchyard.cli.account import storage

    storage.remove(data, target, recursive=recursive)
