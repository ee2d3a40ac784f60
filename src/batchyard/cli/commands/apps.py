"""`batchyard app`: application packages, which Azure takes only through its management API."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.errors import InputError, printable
from batchyard.cli.options import AsJson, Data
from batchyard.cli.output.display import write_array

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Manage application packages. Needs a running server."
)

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
    from tempfile import TemporaryFile

    from batchyard.cli.files import copying
    from batchyard.client import storage
    from batchyard.client.discovery import connect

    route, query = _route(application, version), {"default": str(default).lower()}
    if not (source.is_dir() or source.is_file()):
        raise InputError(f"{source} is neither a zip file nor a folder")
    with connect(data) as client, copying.using_files():
        with TemporaryFile() if source.is_dir() else source.open("rb") as file:
            if source.is_dir():
                copying.zip_folder(source, file)
                file.seek(0)
            storage.send(client, route, file, query)
        print(f"Added version {version} of {application}.")


@app.command()
def ls(as_json: AsJson = False, data: Data = None) -> None:
    """List each application's versions, with the start of their SHA-256."""
    from batchyard.client.discovery import connect
    from batchyard.model.blobs import APPLICATIONS_ROUTE

    with connect(data) as client:
        if as_json:
            write_array(client.items(APPLICATIONS_ROUTE))
            return
        for application in client.items(APPLICATIONS_ROUTE):
            for version, digest in application["versions"].items():
                mark = "  default" if version == application["defaultVersion"] else ""
                print(printable(f"{application['id']:<24}  {version:<12}  {digest[:12]}{mark}"))


@app.command()
def rm(application: Id, version: Annotated[str | None, Argument()] = None, data: Data = None) -> None:
    """Remove one version, or an application with all its versions. Nodes keep what they have unpacked."""
    from batchyard.client.discovery import connect

    route = _route(application, version)
    with connect(data) as client:
        client.request("DELETE", route)
    print(f"Removed {application}." if version is None else f"Removed version {version} of {application}.")


def _route(application: str, version: str | None) -> str:
    from batchyard.model.blobs import APPLICATIONS_ROUTE
    from batchyard.model.specs.files import check_package_name

    for kind, name in (("id", application), ("version", version)):
        try:
            if name is not None:
                check_package_name(name)
        except ValueError as fault:
            raise InputError(f"the {kind} {name!r} {fault}") from None
    return f"{APPLICATIONS_ROUTE}/{application}" + ("" if version is None else f"/versions/{version}")
