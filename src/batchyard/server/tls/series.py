"""The server's own certificates, as the data directory keeps them."""

import msgspec

from batchyard.client.datadir import DataDirectory, write_private
from batchyard.server.options import ServerError

TERM_SECONDS = 365 * 24 * 3600
# A clock that is set back by less than this costs nobody their trust. The certificates allow for more.
_EARLY_SECONDS = 7 * 24 * 3600


class Series(msgspec.Struct, kw_only=True, frozen=True):
    """An authority, and a certificate for each term from `start` on, all for one key and the same names. As PEM."""

    names: tuple[str, ...]
    start: float
    authority: str
    certificates: tuple[str, ...]
    key: str

    def term_at(self, now: float) -> int:
        return min(max(0, int((now - self.start) // TERM_SECONDS)), len(self.certificates) - 1)

    def is_usable_at(self, now: float) -> bool:
        """The last term is left to a server that is running already."""
        return -_EARLY_SECONDS <= now - self.start < (len(self.certificates) - 1) * TERM_SECONDS


def load(data: DataDirectory) -> list[Series]:
    """The oldest comes first."""
    try:
        return msgspec.json.decode(data.certificates.read_bytes(), type=list[Series])
    except FileNotFoundError:
        return []
    except OSError as fault:
        raise ServerError(f"Cannot read {data.certificates}: {fault.strerror}.") from fault
    except ValueError as fault:
        raise damaged(data) from fault


def save(data: DataDirectory, every: list[Series]) -> None:
    try:
        write_private(data.certificates, msgspec.json.encode(every).decode() + "\n")
    except OSError as fault:
        raise ServerError(f"Cannot write {data.certificates}: {fault.strerror}.") from fault


def damaged(data: DataDirectory) -> ServerError:
    return ServerError(
        f"{data.certificates} is damaged. Restore it from a backup, or delete it and give every user new variables."
    )
