"""`batchyard storage`: the files in the account's own storage."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from batchyard.cli.errors import InputError, printable
from batchyard.cli.options import AsJson, Data
from batchyard.cli.output.display import write_array

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Keep files in the account's storage. Needs a running server."
)

Remote = Annotated[str, Argument(metavar="CONTAINER[/PATH]", help="It may start with batchyard://.")]


@app.command()
def put(source: Annotated[Path, Argument(metavar="FILE|FOLDER")], target: Remote, data: Data = None) -> None:
    """Store a file, or everything inside a folder.

    A file keeps its name if PATH is left out or ends in a slash. Files of the same name are replaced.
    """
    from batchyard.cli.files import copying
    from batchyard.client import storage
    from batchyard.client.discovery import connect

    with copying.using_files():
        plan = copying.plan_upload(source, copying.address_of(target))
        with connect(data) as client:
            for address, path in plan.items():
                with path.open("rb") as file:
                    storage.send(client, address.route, file)
    print(f"Stored {_files(len(plan))}.")


@app.command()
def get(
    source: Remote,
    target: Annotated[Path, Argument(metavar="[TARGET]", help="A file, a folder, or - for standard output.")] = Path(),
    data: Data = None,
) -> None:
    """Fetch a file, or everything inside a folder or a container."""
    from batchyard.cli.files import copying
    from batchyard.client.discovery import connect

    address = copying.address_of(source)
    with connect(data) as client, copying.using_files():
        count = copying.download(client, address, target)
    if target != copying.STANDARD_OUTPUT:
        print(f"Fetched {_files(count)}.")


@app.command()
def ls(
    where: Annotated[str | None, Argument(metavar="[CONTAINER[/PREFIX]]", show_default=False)] = None,
    as_json: AsJson = False,
    data: Data = None,
) -> None:
    """List the containers, or the size, time and name of each file whose name starts with PREFIX."""
    from batchyard.cli.files import copying
    from batchyard.client import storage
    from batchyard.client.discovery import connect
    from batchyard.model.blobs import STORAGE_ROUTE

    address = copying.address_of(where) if where else None
    with connect(data) as client:
        items = storage.listing(client, address.container, address.path) if address else client.items(STORAGE_ROUTE)
        if as_json:
            write_array(items)
            return
        for item in items:
            facts = f"{item['size']:>13}  {item['lastModified'][:19]}Z  " if address else ""
            print(printable(facts + item["name"]).replace("\n", r"\n"))


@app.command()
def rm(
    target: Remote,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Allow a whole folder or container.")] = False,
    data: Data = None,
) -> None:
    """Delete a file, a folder or a container."""
    from batchyard.cli.files import copying
    from batchyard.client import storage
    from batchyard.client.discovery import connect
    from batchyard.client.errors import ignoring

    address = copying.address_of(target)
    with connect(data) as client:
        files = [address] if storage.is_file(client, address) else copying.files_in(client, address)
        if files != [address] and not recursive:
            raise InputError(f"{address} holds {_files(len(files))}; add --recursive to delete all of it")
        for file in files:
            with ignoring("BlobNotFound", "ContainerNotFound"):
                client.request("DELETE", file.route)
    print(f"Deleted {_files(len(files))}.")


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count} files"
