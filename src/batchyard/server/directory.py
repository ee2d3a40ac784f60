"""The server's hold on its data directory."""

import base64
import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from batchyard.client.datadir import Credentials, DataDirectory, write_private
from batchyard.server.options import ServerError
from batchyard.store.errors import DamageError
from batchyard.store.reader import Reader


def claim(data: DataDirectory, held: ExitStack) -> str:
    """Lock the data directory, making it if need be, and return the account's key."""
    try:
        data.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(held.enter_context(data.lock.open("a")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        # A server that crashed left its address behind.
        data.withdraw()
        # The data directory may be an existing one that others can enter.
        data.machine.mkdir(mode=0o700, exist_ok=True)
        key = data.ensure_key()
        if not base64.b64decode(key, validate=True):
            raise ValueError("it is empty")
    except BlockingIOError:
        raise ServerError(f"Another server is using the data directory {data.path}.") from None
    except OSError as fault:
        raise ServerError(f"Cannot use the data directory {data.path}: {fault}.") from fault
    except ValueError as fault:
        raise ServerError(f"{data.key_file} does not hold a base64 key. Delete it to get a new key.") from fault
    return key


def require_database(data: DataDirectory) -> None:
    """A server with a new database would end the tasks of the lost one, and remove their files."""
    has_served = data.engine_file.exists() or (data.machine / "nodes").exists()
    if has_served and not (data.database.exists() and data.database.stat().st_size):
        raise DamageError(f"{data.database} is missing or empty, though a server has used this directory")


def bind_to_engine(data: DataDirectory, engine: str, reader: Reader) -> None:
    """One engine, or one Ray cluster, can neither reach nor stop the nodes of another."""
    try:
        last = data.engine_file.read_text(errors="replace").strip() if data.engine_file.exists() else "local"
        if last == engine:
            return
        with reader.view() as view:
            pool = next((pool for pool in list(view.all_pools()) if list(view.all_nodes(pool))), None)
        if pool is not None:
            if last.partition(" ")[0] not in ("local", "ray"):
                raise ServerError(f"{data.engine_file} is damaged. Write in it what followed --engine, or else local.")
            raise ServerError(
                f"The pool {pool.spec.id} in {data.path} has nodes on the {last.split()[0]} engine. "
                f"Serve with --engine {last} and delete the pools first, or choose another directory with --data."
            )
        write_private(data.engine_file, f"{engine}\n")
    except OSError as fault:
        raise ServerError(f"Cannot use {data.engine_file}: {fault.strerror}.") from fault


@contextmanager
def announced(data: DataDirectory, credentials: Credentials) -> Iterator[None]:
    try:
        data.announce(credentials.endpoint, credentials.certificate)
    except OSError as fault:
        raise ServerError(f"Cannot write to the data directory {data.path}: {fault.strerror}.") from fault
    try:
        yield
    finally:
        data.withdraw()
