"""Certificate operations."""

import re
from functools import partial
from urllib.parse import quote

from starlette.responses import Response

from batchyard.api.http import access
from batchyard.api.http.lists import list_query, page_reply, selector
from batchyard.api.http.replies import Json, changed, created, item_reply
from batchyard.api.http.request import ApiRequest
from batchyard.api.render import owners
from batchyard.api.render.common import error, present, previous_state, time
from batchyard.core.account import certificates as core
from batchyard.model.errors import BatchError, shorten
from batchyard.model.records import CertificateRecord
from batchyard.model.specs.certificates import CertificateSpec, certificate_name
from batchyard.odata import properties

_KEY = re.compile(r"\(thumbprintAlgorithm=([^,]*),thumbprint=(.*)\)", re.IGNORECASE)
_PROPERTIES = frozenset(
    {"thumbprint", "thumbprintAlgorithm", "url", "publicData", "deleteCertificateError"}
    | {"state", "stateTransitionTime", "previousState", "previousStateTransitionTime"}
    | owners.PROPERTIES
)


async def list_certificates(request: ApiRequest) -> Response:
    query, show = list_query(request, properties.CERTIFICATES), partial(_show, request)
    return await request.scan(
        lambda view: page_reply(request, "certificates", view.certificates(query), show, _PROPERTIES)
    )


async def get_certificate(request: ApiRequest) -> Response:
    select, name = selector(request, _PROPERTIES), certificate_name(*_key(request))
    certificate = request.read(lambda view: view.certificate(name))
    return item_reply(request, "certificates", select(_show(request, certificate)))


async def add_certificate(request: ApiRequest) -> Response:
    spec = await request.body(CertificateSpec)
    await request.apply(core.add_certificate, spec, request.caller.user.id)
    return created(_url(request.base, spec))


async def delete_certificate(request: ApiRequest) -> Response:
    algorithm, thumbprint = _key(request)
    await _as_owner(request).apply(core.delete_certificate, algorithm, thumbprint)
    return changed(request, 202)


async def cancel_deletion(request: ApiRequest) -> Response:
    algorithm, thumbprint = _key(request)
    await _as_owner(request).apply(core.cancel_deletion, algorithm, thumbprint)
    return changed(request, 204)


def _as_owner(request: ApiRequest) -> ApiRequest:
    return access.as_owner(request, "certificate", certificate_name(*_key(request)))


def _key(request: ApiRequest) -> tuple[str, str]:
    match = _KEY.fullmatch(request.segment("key"))
    if match is None:
        reason = "Expected /certificates(thumbprintAlgorithm=...,thumbprint=...)."
        raise BatchError("InvalidUri", reason, {"UriPath": shorten(request.http.scope["path"])})
    return match[1], match[2]


def _url(base: str, certificate: CertificateSpec | CertificateRecord) -> str:
    algorithm, thumbprint = quote(certificate.thumbprint_algorithm, safe=""), quote(certificate.thumbprint, safe="")
    return f"{base}/certificates(thumbprintAlgorithm={algorithm},thumbprint={thumbprint})"


def _show(request: ApiRequest, record: CertificateRecord) -> Json:
    body = present(
        thumbprint=record.thumbprint,
        thumbprintAlgorithm=record.thumbprint_algorithm,
        url=_url(request.base, record),
        state=record.state,
        stateTransitionTime=time(record.state_time),
        **previous_state(record),
        **owners.label(request, record.owner),
    )
    if request.caller.may(record.owner):
        failure = record.delete_error and error(record.delete_error)
        body |= present(publicData=record.public_data, deleteCertificateError=failure)
    return body
