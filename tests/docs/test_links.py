"""Links within the repository lead somewhere."""

import re
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from tests.docs.manual import PAGES, ROOT, spans, tokens


def anchors(page):
    """As GitHub makes them."""
    titles = (title for opening, title in pairwise(tokens(page)) if opening.type == "heading_open")
    words = ("".join(span.content for span in title.children).lower() for title in titles)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in words}


def leads_somewhere(page, link):
    target = ((ROOT / page).parent / link.path).resolve() if link.path else ROOT / page
    return target.exists() and (not link.fragment or link.fragment in anchors(str(target.relative_to(ROOT))))


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_their_anchors_exist(page):
    addresses = [span.attrs["href"] for span in spans(page, "link_open")]
    addresses += [span.attrs["src"] for span in spans(page, "image")]
    links = [link for link in map(urlsplit, addresses) if not link.scheme]
    assert [link.geturl() for link in links if not leads_somewhere(page, link)] == []


def test_the_readmes_table_lists_every_page():
    rows = re.findall(r"^\| \[.+?\]\((.+?)\) \|", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert sorted(rows) == PAGES[1:]
