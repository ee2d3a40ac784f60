"""Stores, fetches, lists and deletes the files in the account's storage."""

from pathlib import Path

from batchyard.cli.errors import InputError, printable
from batchyard.cli.files import copying
from batchyard.cli.output.display import write_array
from batchyard.client import storage
from batchyard.client.discovery import connect
from batchyard.client.errors import RefusedError, ignoring
from batchyard.client.http import Client
from batchyard.model.blobs import STORAGE_ROUTE, blob_route
from batchyard.model.specs.runs import OUTPUTS_CONTAINER


def put(data: Path | None, source: Path, target: str) -> None:
    with copying.using_files():
        plan = copying.plan_upload(source, copying.address_of(target))
        with connect(data) as client:
            for address, path in plan.items():
                with path.open("rb") as file:
                    storage.send(client, address.route, file)
    print(f"Stored {_files(len(plan))}.")


def get(data: Path | None, source: str, target: Path) -> None:
    address = copying.address_of(source)
    with connect(data) as client, copying.using_files():
        count = copying.download(client, address, target)
    if target != copying.STANDARD_OUTPUT:
        print(f"Fetched {_files(count)}.")


def list_files(data: Path | None, where: str | None, *, as_json: bool) -> None:
    address = copying.address_of(where) if where else None
    with connect(data) as client:
        items = storage.listing(client, address.container, address.path) if address else client.items(STORAGE_ROUTE)
        if as_json:
            write_array(items)
            return
        for item in items:
            facts = f"{item['size']:>13}  {item['lastModified'][:19]}Z  " if address else ""
            print(printable(facts + item["name"]).replace("\n", r"\n"))


def remove(data: Path | None, target: str, *, recursive: bool) -> None:
    address = copying.address_of(target)
    with connect(data) as client:
        is_file = storage.is_file(client, address)
        names = [address.path] if is_file else []
        if not is_file or (recursive and storage.is_marker(client, address)):
            below = storage.listing(client, address.container, address.folder)
            names += [blob["name"] for blob in (below if is_file else copying.blobs_in(client, address))]
        if names and not is_file and not recursive:
            raise InputError(f"{address} holds {_files(len(names))}; add --recursive to delete all of it")
        if not address.path and address.container.lower() != OUTPUTS_CONTAINER:
            _remove_container(client, address.container, recursive=recursive)
        else:
            for name in names:
                with ignoring("BlobNotFound", "ContainerNotFound"):
                    client.request("DELETE", blob_route(address.container, name))
    print(f"Deleted {_files(len(names))}.")


def _remove_container(client: Client, container: str, *, recursive: bool) -> None:
    """A listing leaves out a task's links, and what has been written since."""
    try:
        client.request("DELETE", f"{STORAGE_ROUTE}/{container}", query={"recursive": str(recursive).lower()})
    except RefusedError as error:
        if error.code != "DirectoryNotEmpty":
            raise
        raise InputError(f"{container} is not empty; add --recursive to delete all of it") from None


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count} files"
