"""The account's own storage, and its application packages."""

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest, Routes
from batchyard.api.http.rules import Rule
from batchyard.api.http.storage_rights import StorageRights
from batchyard.api.http.streaming import OpenFileResponse, received
from batchyard.core.account import applications
from batchyard.model.blobs import (
    APPLICATIONS_ROUTE,
    LARGEST_METADATA,
    LONGEST_PROPERTY,
    METADATA_HEADER,
    PACKAGES_ROUTE,
    PROPERTY_HEADERS,
    STORAGE_ROUTE,
)
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import ApplicationRecord
from batchyard.model.specs.files import check_package_name
from batchyard.model.times import format_instant
from batchyard.service.workers.garbage_collector import sweep_packages
from batchyard.storage.blobs import Blobs, is_own
from batchyard.storage.containers import StoredFile
from batchyard.storage.disk import Draft
from batchyard.storage.records import Blob, Properties
from batchyard.store.queries.view import Page


async def list_containers(request: ApiRequest) -> Response:
    def find() -> list[str]:
        usable = {container.name for container in StorageRights(request).blobs.containers()}
        return [name for name in request.storage.containers.names() if is_own(name) or name in usable]

    return json_reply({"value": [{"name": name} for name in await run_in_threadpool(find)]})


async def delete_container(request: ApiRequest) -> Response:
    container, recursive = request.segment("container"), request.flag("recursive")
    await run_in_threadpool(StorageRights(request).blobs.delete_container, container, recursive=recursive)
    return Response(status_code=204)


async def list_blobs(request: ApiRequest) -> Response:
    query, container, prefix = list_query(request, {}), request.segment("container"), request.options.get("prefix", "")
    rights = StorageRights(request)

    def find() -> list[Json]:
        if is_own(container):
            own = request.storage.containers
            return list(
                map(_show_file, own.blobs(container, prefix, query.after, query.limit + 1, rights.may_use_output))
            )
        start = query.after and f"{query.after}\0"
        entries = rights.blobs.page(container, prefix, "", start, query.limit + 1).entries
        return [_show_blob(entry) for entry in entries if isinstance(entry, Blob)]

    found = await run_in_threadpool(find)
    page = Page(found[: query.limit], resume=found[-2]["name"] if len(found) > query.limit else None)
    return page_reply(request, "blobs", page, lambda shown: shown, ("name", "size", "lastModified", "isFolder"))


async def get_blob(request: ApiRequest) -> Response:
    container, name, blobs = _address(request)
    if is_own(container):
        return OpenFileResponse(request, await run_in_threadpool(request.storage.containers.open, container, name))
    return OpenFileResponse(request, (await run_in_threadpool(blobs.open, container, name))[1])


async def put_blob(request: ApiRequest) -> Response:
    """It makes the container, and takes only a name that a file can have."""
    (container, name, blobs), properties, storage = _address(request), _properties(request), request.storage
    storage.containers.path(container, name)

    def put(draft: Draft) -> None:
        if is_own(container):
            with storage.outputs.writing_to(name.partition("/")[0]):
                storage.containers.put(container, name, draft)
        else:
            blobs.ensure_container(container)
            blobs.put(container, name, draft, properties)

    async with received(request) as draft:
        await run_in_threadpool(put, draft)
    return Response(status_code=201)


async def delete_blob(request: ApiRequest) -> Response:
    container, name, blobs = _address(request)
    store = request.storage.containers if is_own(container) else blobs
    await run_in_threadpool(store.delete, container, name)
    return Response(status_code=204)


async def get_package(request: ApiRequest) -> Response:
    digest, caller = request.segment("digest"), request.caller
    if not caller.user.is_admin and not await request.apply(applications.has_digest, caller.user.id, digest):
        raise BatchError("ApplicationNotFound", "No package has this digest.")
    return OpenFileResponse(request, await run_in_threadpool(request.storage.packages.open, digest))


async def list_applications(request: ApiRequest) -> Response:
    """Batch's own list leaves out the default versions and the digests."""
    records = await request.apply(applications.listed_for, request.caller.user.id)
    return json_reply({"value": list(map(_show_application, records))})


async def add_version(request: ApiRequest) -> Response:
    application, version = _package_name(request, "application"), _package_name(request, "version")
    make_default, packages, user = request.flag("default"), request.storage.packages, request.caller.user.id
    async with received(request) as draft:
        digest = await run_in_threadpool(packages.examine, draft)
        try:
            async with packages.changing:
                await run_in_threadpool(packages.keep, draft, digest)
                await request.apply(applications.add_version, application, version, digest, make_default, user)
        finally:
            await sweep_packages(request.service, request.storage)
    return json_reply({"id": application, "version": version, "sha256": digest}, 201)


async def remove_application(request: ApiRequest) -> Response:
    version = request.segment("version") if "version" in request.http.path_params else None
    await request.apply(applications.remove, request.segment("application"), version, request.caller.user.id)
    await sweep_packages(request.service, request.storage)
    return Response(status_code=204)


def _address(request: ApiRequest) -> tuple[str, str, Blobs]:
    """Refuses an output that is not the caller's. For any other file, the blobs that are returned do so."""
    container, name, rights = request.segment("container"), request.segment("name"), StorageRights(request)
    if is_own(container):
        rights.require_output(name)
    return container, name, rights.blobs


def _properties(request: ApiRequest) -> Properties:
    """From the headers that the Blob API has for them, whose replies they must be fit for."""
    fields, metadata, size = dict[str, Any](), {}, 0
    for header, value in request.headers.items():
        if header.startswith(METADATA_HEADER):
            name = header.removeprefix(METADATA_HEADER)
            if not (name.isascii() and name.isidentifier()):
                raise request.bad_header(header, "a metadata name is letters, digits and underscores, not from a digit")
            if (size := size + len(name) + len(value)) > LARGEST_METADATA:
                raise request.bad_header(header, f"metadata may have {LARGEST_METADATA} bytes of names and values")
            metadata[name] = value
        elif header in PROPERTY_HEADERS:
            if len(value) > LONGEST_PROPERTY:
                raise request.bad_header(header, f"a property may have {LONGEST_PROPERTY} bytes")
            fields[PROPERTY_HEADERS[header]] = value
        else:
            continue
        if not (value.isascii() and value.isprintable()):
            raise request.bad_header(header, "expected printable ASCII")
    return Properties(**fields, metadata=metadata)


def _package_name(request: ApiRequest, segment: str) -> str:
    try:
        return check_package_name(request.segment(segment))
    except ValueError as fault:
        raise BatchError("InvalidUri", f"The {segment} {shorten(request.segment(segment))!r} {fault}.") from None


def _show_file(file: StoredFile | Blob) -> Json:
    return {"name": file.name, "size": file.size, "lastModified": format_instant(file.modified)}


def _show_blob(blob: Blob) -> Json:
    is_folder = blob.size == 0 and (blob.name.endswith("/") or blob.properties.marks_folder)
    return _show_file(blob) | ({"isFolder": True} if is_folder else {})


def _show_application(record: ApplicationRecord) -> Json:
    return {"id": record.id, "defaultVersion": record.default_version, "versions": dict(record.versions)}


ROUTES: Routes = {
    STORAGE_ROUTE: {"GET": (Rule.PER_ITEM, list_containers)},
    STORAGE_ROUTE + "/{container}": {"GET": (Rule.PER_ITEM, list_blobs), "DELETE": (Rule.PER_ITEM, delete_container)},
    STORAGE_ROUTE + "/{container}/{name:path}": {
        "GET": (Rule.PER_ITEM, get_blob),
        "HEAD": (Rule.PER_ITEM, get_blob),
        "PUT": (Rule.PER_ITEM, put_blob),
        "DELETE": (Rule.PER_ITEM, delete_blob),
    },
    PACKAGES_ROUTE + "/{digest}": {"GET": (Rule.PER_ITEM, get_package)},
    APPLICATIONS_ROUTE: {"GET": (Rule.PER_ITEM, list_applications)},
    APPLICATIONS_ROUTE + "/{application}": {"DELETE": (Rule.PER_ITEM, remove_application)},
    APPLICATIONS_ROUTE + "/{application}/versions/{version}": {
        "PUT": (Rule.PER_ITEM, add_version),
        "DELETE": (Rule.PER_ITEM, remove_application),
    },
}
