"""Writes the XML of replies, and reads the one document that requests carry."""

import re
from collections.abc import Iterable
from typing import NewType, NoReturn
from urllib.parse import quote
from xml.parsers import expat
from xml.sax.saxutils import escape

from batchyard.api.blob.errors import BlobError
from batchyard.model.errors import shorten

# Markup, as opposed to text that must yet be escaped.
Xml = NewType("Xml", str)

MOST_BLOCKS = 50_000

# XML 1.0 cannot hold these, even as references.
_UNWRITABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_SPECIAL = re.compile('[&<>"\x00-\x1f\ud800-\udfff\ufffe\uffff]')
# A parser would turn a carriage return into a line feed.
_REFERENCES = {'"': "&quot;", "\r": "&#13;"}


def text(tag: str, value: object) -> Xml:
    """Nothing at all for None."""
    return Xml("" if value is None else f"<{tag}>{_escaped(str(value))}</{tag}>")


def name(tag: str, value: str) -> Xml:
    """A blob's name, in Azure's form for one that XML cannot hold."""
    if _UNWRITABLE.search(value):
        return Xml(f'<{tag} Encoded="true">{quote(value, safe="", errors="replace")}</{tag}>')
    return text(tag, value)


def element(tag: str, children: Iterable[Xml], **attributes: str) -> Xml:
    shown = "".join(f' {key}="{_escaped(value)}"' for key, value in attributes.items())
    return Xml(f"<{tag}{shown}>{''.join(children)}</{tag}>")


def document(root: Xml) -> bytes:
    return b'<?xml version="1.0" encoding="utf-8"?>' + root.encode()


def _escaped(value: str) -> str:
    return escape(_UNWRITABLE.sub("\ufffd", value), _REFERENCES) if _SPECIAL.search(value) else value


def parse_block_list(content: bytes) -> list[tuple[str, str]]:
    """Each block's id, after where to look for it: Committed, Uncommitted or Latest."""
    blocks: list[tuple[str, str]] = []
    open_tags: list[str] = []
    pieces: list[str] = []

    def start(tag: str, _attributes: object) -> None:
        expected = (("BlockList",), ("Committed", "Uncommitted", "Latest"), ())[len(open_tags)]
        if tag not in expected:
            raise BlobError("InvalidXmlDocument", f"The element {shorten(tag)!r} does not belong there.")
        if len(blocks) == MOST_BLOCKS:
            raise BlobError("BlockListTooLong", f"The limit is {MOST_BLOCKS} blocks.")
        open_tags.append(tag)
        pieces.clear()

    def end(tag: str) -> None:
        open_tags.pop()
        if open_tags:
            blocks.append((tag, "".join(pieces).strip()))

    def refuse_doctype(*_: object) -> NoReturn:
        # Without one there are no entities, to expand or to fetch.
        raise BlobError("InvalidXmlDocument", "It may have no document type.")

    # Named here, so that the document cannot choose a codec.
    parser = expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = refuse_doctype
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, pieces.append
    try:
        parser.Parse(content, True)
    except expat.ExpatError as fault:
        raise BlobError("InvalidXmlDocument", f"{str(fault).capitalize()}.") from None
    return blocks
