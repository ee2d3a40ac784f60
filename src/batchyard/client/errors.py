"""What can go wrong between a client and a server. Each message is written for users."""

from collections.abc import Iterator
from contextlib import contextmanager


class ClientError(Exception):
    pass


class SettingsError(ClientError):
    """The variables or the data directory cannot be used to reach any server."""


class NoServerError(ClientError):
    """The variables are unset, and no server answers for the data directory or can be started on it."""


class UnreachableError(ClientError):
    """No reply came. The request may or may not have been carried out."""

    def __init__(self, message: str, *, is_silence: bool = False) -> None:
        super().__init__(message)
        # Whether the time ran out, as with a frozen server. One that is gone refuses the connection instead.
        self.is_silence = is_silence


class RefusedError(ClientError):
    """The server answered with an error. `code` is Batch's, or empty if the reply was not in Batch's shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """Pass over the refusals that have these codes."""
    try:
        yield
    except RefusedError as error:
        if error.code not in codes:
            raise


def is_outage(error: ClientError) -> bool:
    """Whether the same request may well succeed later."""
    return isinstance(error, UnreachableError) or (isinstance(error, RefusedError) and error.status == 503)
