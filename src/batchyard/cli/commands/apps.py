"""`batchyard app`: application packages, which Azure takes only through its management API."""

from pathlib import Path

import click

from batchyard.cli.commands.parameters import (
    PATH,
    Group,
    data_option,
    flag,
    json_option,
)

group = Group("app", help="Manage application packages.")


@group.command()
@click.argument("application", metavar="ID")
@click.argument("version")
@click.argument("source", type=PATH, metavar="ZIP|FOLDER")
@flag("--default", help="Make it the default version, as the first always is.")
@data_option
def add(application: str, version: str, source: Path, default: bool, data: Path | None) -> None:
    """Add a version of an application, or replace one."""
    from batchyard.cli.account import applications

    applications.add(data, application, version, source, default=default)


@group.command()
@json_option
@data_option
def ls(as_json: bool, data: Path | None) -> None:
    """List each application's versions, with the start of their SHA-256."""
    from batchyard.cli.account import applications

    applications.list_versions(data, as_json=as_json)


@group.command()
@click.argument("application", metavar="ID")
@click.argument("version", required=False)
@data_option
def rm(application: str, version: str | None, data: Path | None) -> None:
    """Remove one version, or an application with all its versions. Nodes keep what they have unpacked."""
    from batchyard.cli.account import applications

    applications.remove(data, application, version)
