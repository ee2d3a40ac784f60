"""Refusals under Blob Storage's codes and statuses, which differ from Batch's."""

from collections.abc import Mapping

from batchyard.model.errors import BatchError, shorten

# Programs match on the wording of the commonest errors, so those read as they do on Azure.
_CATALOGUE: dict[str, tuple[int, str]] = {
    "BlockListTooLong": (400, "The block list is too long."),
    "InvalidBlobOrBlock": (400, "The specified blob or block content is invalid."),
    "InvalidBlockList": (400, "The specified block list is invalid."),
    "InvalidHeaderValue": (400, "A header has an invalid value."),
    "InvalidMd5": (400, "An MD5 value must be 128 bits in base64."),
    "InvalidMetadata": (400, "The metadata is invalid."),
    "InvalidOperation": (400, "The operation is not possible."),
    "InvalidQueryParameterValue": (400, "A query parameter has an invalid value."),
    "InvalidResourceName": (400, "The specified resource name is invalid."),
    "InvalidUri": (400, "No resource has this address."),
    "InvalidXmlDocument": (400, "The XML of the request cannot be read."),
    "Md5Mismatch": (400, "The MD5 value in the request is not that of the content."),
    "MetadataTooLarge": (400, "The metadata is too large."),
    "MissingRequiredHeader": (400, "A required header is missing."),
    "MissingRequiredQueryParameter": (400, "A required query parameter is missing."),
    "OutOfRangeInput": (400, "One of the request inputs is out of range."),
    "OutOfRangeQueryParameterValue": (400, "A query parameter is outside its range."),
    "UnsupportedHeader": (400, "A header is not supported."),
    "UnsupportedQueryParameter": (400, "A query parameter is not supported."),
    "InvalidAuthenticationInfo": (401, "The request could not be authenticated."),
    "NoAuthenticationInformation": (401, "The request could not be authenticated."),
    "AuthenticationFailed": (403, "The request could not be authenticated."),
    "AuthorizationFailure": (403, "This request is not authorized to perform this operation."),
    "AuthorizationPermissionMismatch": (403, "The signature's permissions do not allow this operation."),
    "AuthorizationProtocolMismatch": (403, "The signature does not allow this protocol."),
    "AuthorizationResourceTypeMismatch": (403, "The signature does not allow this type of resource."),
    "AuthorizationServiceMismatch": (403, "The signature does not allow this service."),
    "AuthorizationSourceIPMismatch": (403, "The signature does not allow this source address."),
    "CannotVerifyCopySource": (403, "The source of the copy cannot be read."),
    "BlobNotFound": (404, "The specified blob does not exist."),
    "ContainerNotFound": (404, "The specified container does not exist."),
    "ResourceNotFound": (404, "The specified resource does not exist."),
    "UnsupportedHttpVerb": (405, "The resource does not support this HTTP method."),
    "BlobAlreadyExists": (409, "The specified blob already exists."),
    "ContainerAlreadyExists": (409, "The specified container already exists."),
    "ConditionNotMet": (412, "The condition specified using HTTP conditional header(s) is not met."),
    "SourceConditionNotMet": (412, "The source condition specified using HTTP conditional header(s) is not met."),
    "RequestBodyTooLarge": (413, "The request body is too large."),
    "InvalidRange": (416, "The range specified is invalid for the current size of the resource."),
    "InternalError": (500, "The server met an unexpected error; its log has the details."),
    "ServerBusy": (503, "The server cannot take this request now."),
    "StorageFull": (507, "The server's disk has no room for this blob."),
}


class BlobError(Exception):
    """A refusal. `details` become elements of the error's XML."""

    def __init__(self, code: str, reason: str = "", details: Mapping[str, str] | None = None) -> None:
        self.code = code
        self.status, summary = _CATALOGUE[code]
        self.message = f"{summary} {reason}".rstrip()
        self.details = details or {}
        self.headers: dict[str, str] = {}
        super().__init__(self.message)


def translated(error: BatchError) -> BlobError:
    """The storage's refusal in Blob Storage's words."""
    if error.code in _CATALOGUE:
        return BlobError(error.code, error.reason)
    if error.code == "Forbidden":
        return BlobError("AuthorizationFailure", error.reason)
    return BlobError("AuthorizationFailure" if error.status == 403 else "InvalidOperation", error.message)


def bad_header(name: str, problem: str) -> BlobError:
    return BlobError("InvalidHeaderValue", f"{name}: {problem}.", {"HeaderName": name})


def bad_option(name: str, problem: str) -> BlobError:
    return BlobError("InvalidQueryParameterValue", f"{name}: {problem}.", {"QueryParameterName": name})


def unserved_header(name: str, feature: str) -> BlobError:
    return BlobError("UnsupportedHeader", f"Batchyard does not serve {feature}.", {"HeaderName": shorten(name)})


def unserved_option(name: str, feature: str) -> BlobError:
    return BlobError("UnsupportedQueryParameter", f"Batchyard does not serve {feature}.", {"QueryParameterName": name})
