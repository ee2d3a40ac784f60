"""Plain HTTP with signers of its own, so that tests decide each byte and share no fault with the server."""

import hmac
from base64 import b64decode, b64encode
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

import pytest
from azure.core.exceptions import HttpResponseError

from tests.api.raw import STANDARD_HEADERS, Api

VERSION = "2025-01-05"
BLOCK_BLOB = {"x-ms-blob-type": "BlockBlob"}
LATER = "2999-01-01T00:00:00Z"


@contextmanager
def refused(status, code):
    with pytest.raises(HttpResponseError) as caught:
        yield
    assert (caught.value.status_code, caught.value.response.headers["x-ms-error-code"]) == (status, code)


def outcome(reply):
    """The status, and for an error, which must have Storage's shape, its code too."""
    if reply.status < 400:
        return reply.status
    if reply.content:
        error = ElementTree.fromstring(reply.content)
        assert error.findtext("Code") == reply.headers["x-ms-error-code"]
        assert f"\nRequestId:{reply.headers['x-ms-request-id']}\nTime:" in error.findtext("Message")
    return reply.status, reply.headers["x-ms-error-code"]


class BlobHttp:
    """Paths start after the account's name, which goes in front of them unless a Host header has it."""

    def __init__(self, server):
        self.server, self.account = server, server.account

    def sign(self, text, key=None):
        return b64encode(hmac.digest(b64decode(key or self.server.storage_key), text.encode(), "sha256")).decode()

    def url(self, path, query=None):
        return f"{self.server.endpoint}/{self.account}{path}" + (f"?{urlencode(query)}" if query else "")

    def send(self, method, path, query=None, headers=None, content=None):
        """With no proof but what `query` or `headers` holds."""
        headers = {"content-length": str(len(content or b""))} | (headers or {})
        target = f"{self._path(path, headers)}?{urlencode(query or {}, quote_via=quote)}"
        return Api(self.server).send(method, target, {k: v for k, v in headers.items() if v is not None}, content)

    def signed(self, method, path, query=None, headers=None, content=None, *, key=None):
        headers = {"x-ms-version": VERSION, "x-ms-date": formatdate(usegmt=True)} | (headers or {})
        lower = {"content-length": str(len(content or b"") or "")} | {k.lower(): v for k, v in headers.items()}
        lines = [
            method,
            *(lower.get(name) or "" for name in STANDARD_HEADERS),
            *(f"{name}:{value}" for name, value in sorted(lower.items()) if name.startswith("x-ms-")),
            f"/{self.account}{self._path(path, headers)}",
            *(f"{name}:{value}" for name, value in sorted((query or {}).items())),
        ]
        signature = self.sign("\n".join(lines), key)
        return self.send(
            method, path, query, headers | {"authorization": f"SharedKey {self.account}:{signature}"}, content
        )

    def sas(self, resource, sp, **others):
        """For `CONTAINER` or `CONTAINER/BLOB`."""
        fields = {"sp": sp, "se": LATER, "sv": VERSION, "sr": "b" if "/" in resource else "c"} | others
        newer = "sr snapshot ses" if fields["sv"] >= "2020-12-06" else "sr snapshot" * (fields["sv"] >= "2018-11-09")
        values = fields | {"resource": f"/blob/{self.account}/{resource}"}
        names = f"sp st se resource si sip spr sv {newer} rscc rscd rsce rscl rsct".split()
        return fields | {"sig": self.sign("\n".join(values.get(name, "") for name in names))}

    def account_sas(self, srt, sp, **others):
        fields = {"sp": sp, "ss": "b", "srt": srt, "se": LATER, "sv": VERSION} | others
        names = f"sp ss srt st se sip spr sv {'ses' * (fields['sv'] >= '2020-12-06')}".split()
        return fields | {"sig": self.sign(f"{self.account}\n" + "".join(f"{fields.get(name, '')}\n" for name in names))}

    def _path(self, path, headers):
        return path if ".blob." in headers.get("host", "") else f"/{self.account}{path}"
