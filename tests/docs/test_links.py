"""Links within the repository lead somewhere."""

import re
from itertools import pairwise
from os.path import normpath
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.docs.manual import GUIDES, MANUAL, PAGES, ROOT, spans, tokens


def anchors(page):
    """As GitHub makes them."""
    titles = (title for opening, title in pairwise(tokens(page)) if opening.type == "heading_open")
    words = ("".join(span.content for span in title.children).lower() for title in titles)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in words}


def leads_somewhere(page, link):
    target = ((ROOT / page).parent / link.path).resolve() if link.path else ROOT / page
    return target.exists() and (not link.fragment or link.fragment in anchors(str(target.relative_to(ROOT))))


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_relative_links_and_their_anchors_exist(page):
    addresses = [span.attrs["href"] for span in spans(page, "link_open")]
    addresses += [span.attrs["src"] for span in spans(page, "image")]
    links = [link for link in map(urlsplit, addresses) if not link.scheme]
    assert [link.geturl() for link in links if not leads_somewhere(page, link)] == []


def linked_from(page):
    paths = (urlsplit(span.attrs["href"]).path for span in spans(page, "link_open"))
    return {normpath(Path(page).parent / path) for path in paths}


def test_the_index_lists_every_page():
    assert linked_from("docs/README.md") | {"docs/README.md"} == set(MANUAL)


def test_the_readme_lists_every_guide_and_the_index():
    assert {*GUIDES, "docs/README.md"} <= linked_from("README.md")


def test_the_pages_that_the_code_names_exist():
    sources = (file for folder in ("src", "bench", "examples", "tests") for file in (ROOT / folder).rglob("*.py"))
    named = {page for file in sources for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text())}
    assert named - set(MANUAL) == set()
