"""Conditional headers. Unlike Batch, Blob Storage takes any of them together, and on a blob that does not exist."""

from dataclasses import dataclass

from batchyard.api.blob.errors import BlobError, bad_header
from batchyard.api.blob.request import BlobRequest
from batchyard.model.times import SECOND, parse_instant
from batchyard.storage.records import Blob, Condition, Container


@dataclass(frozen=True)
class Conditions:
    match: str | None
    none_match: str | None
    # In whole seconds, as Last-Modified is.
    modified_since: int | None
    unmodified_since: int | None

    @classmethod
    def of(cls, request: BlobRequest, prefix: str = "") -> "Conditions":
        tags = (request.headers.get(prefix + name) for name in ("if-match", "if-none-match"))
        times = (_seconds(request, prefix + name) for name in ("if-modified-since", "if-unmodified-since"))
        return cls(next(tags), next(tags), next(times), next(times))

    def needs_sending(self, blob: Blob) -> bool:
        """Judge a read: False calls for a 304."""
        if self._has_changed(blob):
            raise BlobError("ConditionNotMet")
        seen = self._already_seen(blob)
        return not (seen and all(seen))

    def hold_for(self, resource: Blob | Container | None) -> bool:
        if resource is None:
            return self.match is None
        return not (self._has_changed(resource) or any(self._already_seen(resource)))

    def check_write(self, resource: Blob | Container | None) -> None:
        if not self.hold_for(resource):
            raise BlobError("ConditionNotMet")

    def _has_changed(self, resource: Blob | Container) -> bool:
        if self.match is not None and not _lists(self.match, resource.etag):
            return True
        return self.unmodified_since is not None and resource.modified // SECOND > self.unmodified_since

    def _already_seen(self, resource: Blob | Container) -> list[bool]:
        """The answers of If-None-Match and If-Modified-Since, as far as they were sent."""
        answers = [] if self.none_match is None else [_lists(self.none_match, resource.etag)]
        return (
            answers if self.modified_since is None else [*answers, resource.modified // SECOND <= self.modified_since]
        )


def replacing(request: BlobRequest) -> Condition:
    """What must hold for a request to create a blob, or to replace it."""
    conditions = Conditions.of(request)

    def check(blob: Blob | None) -> None:
        if blob is not None and not request.grant.may_overwrite:
            raise BlobError("AuthorizationPermissionMismatch", "The blob exists, and its sp lacks w.")
        if blob is not None and conditions.none_match == "*":
            raise BlobError("BlobAlreadyExists")
        conditions.check_write(blob)

    return check


def _lists(header: str, etag: str) -> bool:
    return not {"*", etag.strip('"')}.isdisjoint(tag.strip().strip('"') for tag in header.split(","))


def _seconds(request: BlobRequest, name: str) -> int | None:
    try:
        return parse_instant(request.headers[name]) // SECOND if name in request.headers else None
    except ValueError as fault:
        raise bad_header(name, str(fault)) from None
