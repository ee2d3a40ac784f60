"""Sends the names of headers as Azure spells them, because its older Java SDK looks them up by case."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_AZURES = (
    b"Accept-Ranges",
    b"Cache-Control",
    b"Content-Disposition",
    b"Content-Encoding",
    b"Content-Language",
    b"Content-MD5",
    b"Content-Range",
    b"Content-Type",
    b"DataServiceId",
    b"DataServiceVersion",
    b"ETag",
    b"Last-Modified",
    b"Location",
    b"Retry-After",
    b"WWW-Authenticate",
)
# uvicorn frames the reply by these, and knows them only in lower case.
_FRAMING = (b"connection", b"content-length", b"transfer-encoding")


class _Spelled(bytes):
    """uvicorn writes the `lower()` of each name, and has no setting against that."""

    def lower(self) -> bytes:
        return self


_SPELLINGS = {name.lower(): _Spelled(name) for name in _AZURES} | {name: name for name in _FRAMING}


def spelled(app: ASGIApp) -> ASGIApp:
    """Any other name goes out as the app wrote it, as that of a blob's metadata must."""

    async def spelling(scope: Scope, receive: Receive, send: Send) -> None:
        async def respell(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = message.get("headers", ())
                message["headers"] = [(_SPELLINGS.get(name.lower()) or _Spelled(name), text) for name, text in headers]
            await send(message)

        await app(scope, receive, respell)

    return spelling
