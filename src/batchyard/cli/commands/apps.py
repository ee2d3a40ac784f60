"""`batchyard app`: application packages, which Azure takes only through its management API."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.options import AsJson, Data

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Manage application packages.")

Id = Annotated[str, Argument(metavar="ID")]


@app.command()
def add(
    application: Id,
    version: str,
    source: Annotated[Path, Argument(metavar="ZIP|FOLDER")],
    default: Annotated[bool, Option("--default", help="Make it the default version, as the first always is.")] = False,
    data: Data = None,
) -> None:
    """Add a version of an application, or replace one."""
    from batchyard.cli.account import applications

    applications.add(data, application, version, source, default=default)


@app.command()
def ls(as_json: AsJson = False, data: Data = None) -> None:
    """List each application's versions, with the start of their SHA-256."""
    from batchyard.cli.account import applications

    applications.list_versions(data, as_json=as_json)


@app.command()
def rm(application: Id, version: Annotated[str | None, Argument()] = None, data: Data = None) -> None:
    """Remove one version, or an application with all its versions. Nodes keep what they have unpacked."""
    from batchyard.cli.account import applications

    applications.remove(data, application, version)
