"""The parts of requests to the Blob API, the dashboard and the proxy, and the tokens in them."""

import asyncio
from base64 import b64encode
from types import SimpleNamespace
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import pytest

from batchyard.api.blob import addresses, sas, xml
from batchyard.api.blob.blobs import byte_range
from batchyard.api.blob.errors import BlobError
from batchyard.intercept.upstream import read_head
from batchyard.model import identity, tokens
from batchyard.model.errors import BatchError
from batchyard.model.times import SECOND
from batchyard.web.views.searches import words_of
from tests.fuzz.parsers.drawing import ODD, assert_read_or_refused, draws, joined, near

TEXT = ("a", "B", "/", " ", "%", "%41", "+", "&", "=", "é", "<", '"', "\r", "\n", "\U0001f600")
# A request's head is read as Latin-1.
IN_A_HEAD = (*(piece for piece in ODD if max(piece, default="") <= "\xff"), "%ff", "%00")
BLOCKS = '<?xml version="1.0"?><BlockList><Latest>YQ==</Latest> <Committed>&#89;g==</Committed></BlockList>'


def range_in(text, size=10):
    return byte_range(SimpleNamespace(headers={"range": text}), "range", size)


def words_in(text):
    return words_of(SimpleNamespace(options={"text": text}, bad_option=lambda _, why: BatchError("InvalidUri", why)))


def check_sas(text):
    """As if the signature were right, so that every field is reached."""
    users, address = SimpleNamespace(find=lambda *_: "ada"), addresses.Address("box", "a", "")
    query = addresses.parse_query(text) | {"sig": ""}
    return sas.check("yard", users, address, query, scheme="http", client="127.0.0.1", now=2 * 10**9 * SECOND)


SAS = "sv=2025-01-05&sp=r&st=2020-01-01&se=9999-12-31T23:59:59Z&sip=127.0.0.0-127.0.0.9&spr=https,http"
READERS = {
    "range": (range_in, ("bytes=2-5", "bytes=-3", "bytes=9-"), BlobError),
    "block list": (lambda text: xml.parse_block_list(text.encode("latin-1")), (BLOCKS,), BlobError),
    "address": (lambda text: addresses.parse_address("yard", "host", text), ("/yard/box/a%2Fb/%C3%A9",), BlobError),
    "SAS": (check_sas, (f"{SAS}&sr=b&rsct=a", f"{SAS}&ss=b&srt=o"), BlobError),
    "search": (words_in, ('a "b ""c""" timed out x=1 2 3 4 5 6 "7',), BatchError),
}


@pytest.mark.parametrize(("read", "samples", "refusal"), READERS.values(), ids=READERS)
def test_any_text_is_read_or_refused(read, samples, refusal):
    assert_read_or_refused(read, near(samples, 100, IN_A_HEAD), refusal)


def test_a_range_is_the_slice_that_it_names():
    for draw in draws(100):
        whole, first, count = range(draw.randrange(6)), draw.randrange(7), draw.randint(1, 7)
        forms = {f"{first}-{first + count - 1}": whole[first:][:count], f"{first}-": whole[first:]}
        for text, expected in (forms | {f"-{count}": whole[-count:]}).items():
            if expected:
                assert range(*range_in(f"bytes={text}", len(whole))) == expected
            else:
                with pytest.raises(BlobError, match=f"has {len(whole)} bytes"):
                    range_in(f"bytes={text}", len(whole))


def test_a_block_list_comes_back_in_its_order():
    for draw in draws(40):
        kinds = draw.choices(("Latest", "Committed", "Uncommitted"), k=draw.randrange(5))
        blocks, root = (
            [(kind, b64encode(draw.randbytes(5)).decode()) for kind in kinds],
            ElementTree.Element("BlockList"),
        )
        for kind, block_id in blocks:
            ElementTree.SubElement(root, kind).text = block_id
        ElementTree.indent(root, draw.choice(("", "\t")))
        assert xml.parse_block_list(ElementTree.tostring(root, "utf-8", xml_declaration=True)) == blocks


def test_a_name_survives_an_address_a_query_and_a_listing():
    for draw in draws(60):
        name = "n" + joined(draw, TEXT)
        for host, root in (("localhost", "/yard"), ("yard.blob.core.windows.net", "")):
            path = f"{root}/box/{quote(name, safe=draw.choice(('', '/')))}"
            assert addresses.parse_address("yard", host, path) == addresses.Address("box", name, root)
        assert addresses.parse_query(urlencode({"Prefix": name})) == {"prefix": name}
        assert ElementTree.fromstring(xml.document(xml.name("Name", name))).text == name


def test_words_that_are_quoted_for_a_search_come_back():
    for draw in draws(60):
        words = ["w" + joined(draw, TEXT) for _ in range(draw.randrange(5))]
        assert words_in(" ".join('"{}"'.format(word.replace('"', '""')) for word in words)) == words


def test_the_proxy_reads_any_head_and_leaves_what_follows_it():
    async def check():
        for line in near(("CONNECT [::1]:443 HTTP/1.1",), 60, [piece for piece in IN_A_HEAD if piece != "\n"]):
            reader = asyncio.StreamReader()
            reader.feed_data(f"{line}\r\nX-Key:  a:b \r\n\r\nrest".encode("latin-1"))
            parts, headers = await read_head(reader)
            assert (len(parts), " ".join(parts).rstrip(" ")) == (3, line.rstrip(" "))
            assert (headers["x-key"], await reader.read(9)) == ("a:b", b"rest")

    asyncio.run(check())


def test_a_token_gives_its_grant_back_and_a_changed_one_gives_nothing():
    for draw in draws(20):
        number = draw.randrange(10**9)
        holder = draw.choice((identity.Holder(), identity.Holder(number), identity.Holder(pool_key=number)))
        grants = {
            identity.read: identity.Grant(draw.choice(list(identity.Audience)), holder, number * SECOND),
            identity.TransferGrant.read: identity.TransferGrant(
                draw.choice(list(identity.Purpose)), identity.Holder(1)
            ),
            tokens.OwnerGrant.read: tokens.OwnerGrant(1, number, 2),
        }
        for read, grant in grants.items():
            scope = tokens.scope_of(b"secret", token := tokens.mint(b"secret", grant.scope))
            assert [other(scope) for other in grants] == [grant if other is read else None for other in grants]
    for changed in near((token,), 100):
        assert (tokens.scope_of(b"secret", changed) is not None) == (changed == token)
