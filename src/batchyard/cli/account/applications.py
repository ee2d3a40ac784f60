"""Adds, lists and removes application packages."""

from pathlib import Path
from tempfile import TemporaryFile

from batchyard.cli.errors import InputError, printable
from batchyard.cli.files import copying
from batchyard.cli.output.display import write_array
from batchyard.client import storage
from batchyard.client.discovery import connect
from batchyard.model.blobs import APPLICATIONS_ROUTE
from batchyard.model.specs.files import check_package_name


def add(data: Path | None, application: str, version: str, source: Path, *, default: bool) -> None:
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


def list_versions(data: Path | None, *, as_json: bool) -> None:
    with connect(data) as client:
        if as_json:
            write_array(client.items(APPLICATIONS_ROUTE))
            return
        for application in client.items(APPLICATIONS_ROUTE):
            for version, digest in application["versions"].items():
                mark = "  default" if version == application["defaultVersion"] else ""
                print(printable(f"{application['id']:<24}  {version:<12}  {digest[:12]}{mark}"))


def remove(data: Path | None, application: str, version: str | None) -> None:
    route = _route(application, version)
    with connect(data) as client:
        client.request("DELETE", route)
    print(f"Removed {application}." if version is None else f"Removed version {version} of {application}.")


def _route(application: str, version: str | None) -> str:
    for kind, name in (("id", application), ("version", version)):
        try:
            if name is not None:
                check_package_name(name)
        except ValueError as fault:
            raise InputError(f"the {kind} {name!r} {fault}") from None
    return f"{APPLICATIONS_ROUTE}/{application}" + ("" if version is None else f"/versions/{version}")
