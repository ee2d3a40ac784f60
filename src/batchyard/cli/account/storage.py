"""Stores, fetches, lists and deletes the files in the account's storage."""

from pathlib import Path

from batchyard.cli.errors import InputError, printable
from batchyard.cli.files import copying
from batchyard.cli.output.display import write_array
from batchyard.client import storage
from batchyard.client.discovery import connect
from batchyard.client.errors import ignoring
from batchyard.model.blobs import STORAGE_ROUTE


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
        files = [address] if storage.is_file(client, address) else copying.files_in(client, address)
        if files != [address] and not recursive:
            raise InputError(f"{address} holds {_files(len(files))}; add --recursive to delete all of it")
        for file in files:
            with ignoring("BlobNotFound", "ContainerNotFound"):
                client.request("DELETE", file.route)
    print(f"Deleted {_files(len(files))}.")


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count} files"
