"""What is known about users' containers and blobs."""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Protocol

import msgspec

from batchyard.model.records import ADMIN
from batchyard.model.times import Instant


class Properties(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a writer says about a blob. An empty text is a property that is not set."""

    content_type: str = ""
    content_encoding: str = ""
    content_language: str = ""
    content_disposition: str = ""
    cache_control: str = ""
    # In base64.
    content_md5: str = ""
    metadata: Mapping[str, str] = {}
    # Of the copy that made the blob.
    copy_id: str = ""
    copy_source: str = ""

    @property
    def marks_folder(self) -> bool:
        """As azcopy, blobfuse and Nextflow say of the empty blob that they write for a folder."""
        return any((name.lower(), value.lower()) == ("hdi_isfolder", "true") for name, value in self.metadata.items())


class Blob(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    size: int
    created: Instant
    modified: Instant
    # With its quotes.
    etag: str
    properties: Properties


class Container(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    modified: Instant
    etag: str
    metadata: Mapping[str, str]
    # The id of a user.
    owner: int = ADMIN


class Access(Protocol):
    """Whose containers someone may use."""

    @property
    def owner(self) -> int:
        """Of the containers that they make."""

    def require(self, owner: int, subject: str) -> None:
        """Raises BatchError, which names the subject."""


class Listing(msgspec.Struct, frozen=True):
    # In order. A text is a prefix that ends in the delimiter, and stands for all the blobs that have it.
    entries: list[Blob | str]
    # The `start` of the next page, if there is one.
    resume: str | None


class Block(msgspec.Struct, frozen=True, array_like=True):
    id: str
    size: int


class BlockSource(StrEnum):
    COMMITTED = "Committed"
    UNCOMMITTED = "Uncommitted"
    LATEST = "Latest"


class BlockList(msgspec.Struct, frozen=True):
    blob: Blob | None
    committed: list[Block]
    uncommitted: list[Block]


# Sees the blob that is about to change, or None if there is none, and raises to refuse. No write comes in between.
Condition = Callable[[Blob | None], None]
