"""The account's own storage, and its application packages."""

from collections.abc import Mapping

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.http.lists import list_query, page_reply
from batchyard.api.http.replies import Json, json_reply
from batchyard.api.http.request import ApiRequest, Handler
from batchyard.api.http.streaming import OpenFileResponse, received
from batchyard.core.account import applications
from batchyard.model.blobs import APPLICATIONS_ROUTE, PACKAGES_ROUTE, STORAGE_ROUTE
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import ApplicationRecord
from batchyard.model.specs.files import check_package_name
from batchyard.model.times import format_instant
from batchyard.service.garbage_collector import sweep_packages
from batchyard.storage.containers import Blob
from batchyard.store.queries.view import Page


async def list_containers(request: ApiRequest) -> Response:
    return json_reply({"value": [{"name": name} for name in await run_in_threadpool(request.storage.containers.names)]})


async def list_blobs(request: ApiRequest) -> Response:
    query, container, prefix = list_query(request, {}), request.segment("container"), request.options.get("prefix", "")
    found = await run_in_threadpool(request.storage.containers.blobs, container, prefix, query.after, query.limit + 1)
    page = Page(found[: query.limit], resume=found[-2].name if len(found) > query.limit else None)
    return page_reply(request, "blobs", page, _show_blob, ("name", "size", "lastModified"))


async def get_blob(request: ApiRequest) -> Response:
    return OpenFileResponse(request, await run_in_threadpool(request.storage.containers.open, *_address(request)))


async def put_blob(request: ApiRequest) -> Response:
    container, name = _address(request)
    async with received(request) as draft:
        await run_in_threadpool(request.storage.containers.put, container, name, draft)
    return Response(status_code=201)


async def delete_blob(request: ApiRequest) -> Response:
    await run_in_threadpool(request.storage.containers.delete, *_address(request))
    return Response(status_code=204)


async def get_package(request: ApiRequest) -> Response:
    return OpenFileResponse(request, await run_in_threadpool(request.storage.packages.open, request.segment("digest")))


async def list_applications(request: ApiRequest) -> Response:
    """Batch's own list leaves out the default versions and the digests."""
    shown = await request.apply(lambda state: [_show_application(each) for each in state.applications.values()])
    return json_reply({"value": sorted(shown, key=lambda application: application["id"].lower())})


async def add_version(request: ApiRequest) -> Response:
    application, version = _package_name(request, "application"), _package_name(request, "version")
    make_default, packages = request.flag("default"), request.storage.packages
    async with received(request) as draft:
        digest = await run_in_threadpool(packages.examine, draft)
        async with packages.changing:
            await run_in_threadpool(packages.keep, draft, digest)
            await request.apply(applications.add_version, application, version, digest, make_default)
    await sweep_packages(request.service, request.storage)
    return json_reply({"id": application, "version": version, "sha256": digest}, 201)


async def remove_application(request: ApiRequest) -> Response:
    version = request.segment("version") if "version" in request.http.path_params else None
    await request.apply(applications.remove, request.segment("application"), version)
    await sweep_packages(request.service, request.storage)
    return Response(status_code=204)


def _address(request: ApiRequest) -> tuple[str, str]:
    """Checked before any of the body is read."""
    container, name = request.segment("container"), request.segment("name")
    request.storage.containers.path(container, name)
    return container, name


def _package_name(request: ApiRequest, segment: str) -> str:
    try:
        return check_package_name(request.segment(segment))
    except ValueError as fault:
        raise BatchError("InvalidUri", f"The {segment} {shorten(request.segment(segment))!r} {fault}.") from None


def _show_blob(blob: Blob) -> Json:
    return {"name": blob.name, "size": blob.size, "lastModified": format_instant(blob.modified)}


def _show_application(record: ApplicationRecord) -> Json:
    return {"id": record.id, "defaultVersion": record.default_version, "versions": dict(record.versions)}


ROUTES: Mapping[str, Mapping[str, Handler]] = {
    STORAGE_ROUTE: {"GET": list_containers},
    STORAGE_ROUTE + "/{container}": {"GET": list_blobs},
    STORAGE_ROUTE + "/{container}/{name:path}": {
        "GET": get_blob,
        "HEAD": get_blob,
        "PUT": put_blob,
        "DELETE": delete_blob,
    },
    PACKAGES_ROUTE + "/{digest}": {"GET": get_package},
    APPLICATIONS_ROUTE: {"GET": list_applications},
    APPLICATIONS_ROUTE + "/{application}": {"DELETE": remove_application},
    APPLICATIONS_ROUTE + "/{application}/versions/{version}": {"PUT": add_version, "DELETE": remove_application},
}
