"""Lists of containers, of blobs and of blocks."""

import re
from base64 import b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping

from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from batchyard.api.blob.errors import BlobError, bad_option, unserved_option
from batchyard.api.blob.properties import content_fields, copy_headers
from batchyard.api.blob.replies import version_headers, xml_reply
from batchyard.api.blob.request import BlobRequest
from batchyard.api.blob.xml import Xml, element, name, text
from batchyard.model.errors import shorten
from batchyard.model.times import format_http_date
from batchyard.storage.records import Blob, Block, Container

LARGEST_PAGE = 5000

_UNLEASED = Xml(text("LeaseStatus", "unlocked") + text("LeaseState", "available"))
_TIER = Xml(text("BlobType", "BlockBlob") + text("AccessTier", "Hot") + text("AccessTierInferred", "true"))
_COPY_TAGS = ("CopyId", "CopySource", "CopyStatus", "CopyProgress", "CopyCompletionTime")


async def list_containers(request: BlobRequest) -> Response:
    included, prefix = _included(request, ("metadata",)), request.options.get("prefix", "")
    start, limit = _start(request), _limit(request)
    everything = await run_in_threadpool(request.blobs.containers)
    found = [each for each in everything if each.name >= start and each.name.startswith(prefix)]
    entries = element("Containers", (_container(each, included) for each in found[:limit]))
    return _page_reply(request, entries, found[limit].name if len(found) > limit else None)


async def list_blobs(request: BlobRequest) -> Response:
    included, start, limit = _included(request, ("metadata", "copy")), _start(request), _limit(request)
    prefix, delimiter = request.options.get("prefix", ""), request.options.get("delimiter", "")

    def answer() -> Response:
        page = request.blobs.page(request.container, prefix, delimiter, start, limit)
        entries = (
            element("BlobPrefix", [name("Name", each)]) if isinstance(each, str) else _blob(each, included)
            for each in page.entries
        )
        return _page_reply(request, element("Blobs", entries), page.resume, ContainerName=request.container)

    return await run_in_threadpool(answer)


async def get_block_list(request: BlobRequest) -> Response:
    kind = request.options.get("blocklisttype", "committed").lower()
    if kind not in ("committed", "uncommitted", "all"):
        raise bad_option("blocklisttype", "expected committed, uncommitted or all")

    def answer() -> Response:
        found = request.blobs.block_list(request.container, request.blob)
        committed = _blocks("CommittedBlocks", () if kind == "uncommitted" else found.committed)
        uncommitted = _blocks("UncommittedBlocks", () if kind == "committed" else found.uncommitted)
        headers = version_headers(found.blob) if found.blob else {}
        headers["x-ms-blob-content-length"] = str(found.blob.size if found.blob else 0)
        return xml_reply(element("BlockList", [committed, uncommitted]), headers=headers)

    return await run_in_threadpool(answer)


def _included(request: BlobRequest, served: tuple[str, ...]) -> set[str]:
    included = set(request.options.get("include", "").lower().split(",")) - {""}
    if others := included.difference(served):
        raise unserved_option("include", f"include={shorten(min(others))}")
    return included


def _start(request: BlobRequest) -> str:
    if "marker" not in request.options:
        return request.options.get("startfrom", "")
    try:
        return b64decode(request.options["marker"], b"-_", validate=True).decode(errors="surrogatepass")
    except ValueError:
        raise bad_option("marker", "expected the NextMarker of an earlier page") from None


def _limit(request: BlobRequest) -> int:
    asked = request.options.get("maxresults", str(LARGEST_PAGE))
    if not re.fullmatch(r"-?[0-9]{1,10}", asked):
        raise bad_option("maxresults", "expected a whole number")
    if int(asked) < 1:
        details = {"QueryParameterName": "maxresults"}
        raise BlobError("OutOfRangeQueryParameterValue", "maxresults: the least is 1.", details)
    return min(int(asked), LARGEST_PAGE)


def _page_reply(request: BlobRequest, entries: Xml, resume: str | None, **attributes: str) -> Response:
    # The SDKs ask for the next page with what is repeated here.
    asked = (text(tag, request.options.get(tag.lower())) for tag in ("Prefix", "Marker", "MaxResults", "Delimiter"))
    marker = text("NextMarker", urlsafe_b64encode((resume or "").encode(errors="surrogatepass")).decode())
    endpoint = f"{request.http.scope['scheme']}://{request.headers.get('host', '')}{request.address.root}/"
    return xml_reply(element("EnumerationResults", [*asked, entries, marker], ServiceEndpoint=endpoint, **attributes))


def _container(container: Container, included: set[str]) -> Xml:
    properties = [
        text("Last-Modified", format_http_date(container.modified)),
        text("Etag", container.etag),
        _UNLEASED,
        text("HasImmutabilityPolicy", "false"),
        text("HasLegalHold", "false"),
    ]
    fields = [text("Name", container.name), element("Properties", properties), _metadata(container.metadata, included)]
    return element("Container", fields)


def _blob(blob: Blob, included: set[str]) -> Xml:
    properties = [
        text("Creation-Time", format_http_date(blob.created)),
        text("Last-Modified", format_http_date(blob.modified)),
        text("Etag", blob.etag.strip('"')),
        text("Content-Length", blob.size),
        *(text(tag, value) for tag, value in content_fields(blob.properties).items() if value),
        _TIER,
        _UNLEASED,
    ]
    if "copy" in included:
        properties += map(text, _COPY_TAGS, copy_headers(blob).values())
    metadata = _metadata(blob.properties.metadata, included)
    return element("Blob", [name("Name", blob.name), element("Properties", properties), metadata])


def _metadata(metadata: Mapping[str, str], included: set[str]) -> Xml:
    if "metadata" not in included or not metadata:
        return Xml("")
    return element("Metadata", (text(key, value) for key, value in metadata.items()))


def _blocks(tag: str, blocks: Iterable[Block]) -> Xml:
    return element(tag, (element("Block", [text("Name", each.id), text("Size", each.size)]) for each in blocks))
