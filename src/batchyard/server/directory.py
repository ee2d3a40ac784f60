"""The server's hold on its data directory."""

import base64
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext

from msgspec.structs import replace

from batchyard.client.datadir import Credentials, DataDirectory, write_private
from batchyard.client.locks import is_served, try_lock
from batchyard.client.provenance import Provenance, as_text
from batchyard.server.account import check_given_account, keep_account
from batchyard.server.locks import POLL_SECONDS, LockOwner, holding_start_lock, record_owner
from batchyard.server.options import ServerError, ServerOptions
from batchyard.service.server_log import log
from batchyard.store.errors import DamageError
from batchyard.store.reader import Reader


def claim(options: ServerOptions, held: ExitStack, is_cancelled: Callable[[], bool]) -> str:
    """Lock the data directory, making it or taking it from a background server, and return the account's key."""
    data = options.data

    def pause(seconds: float) -> None:
        if is_cancelled():
            raise ServerError(f"Stopped while waiting for another server to leave {data.path}.")
        time.sleep(seconds)

    try:
        # Before a takeover, so that a refusal disturbs no server.
        check_given_account(options)
        data.create()
        # The command that starts a background server holds the start lock for it.
        with nullcontext() if options.is_background else holding_start_lock(data, pause):
            if not options.is_background:
                _take_over(data, pause)
            while (lock := held.enter_context(try_lock(data.lock))) is None:
                if is_served(data):
                    raise ServerError(f"Another server is using the data directory {data.path}.")
                pause(POLL_SECONDS)
            record_owner(lock, options)
        # A server that crashed left its address behind.
        data.withdraw()
        # The data directory may be an existing one that others can enter.
        data.machine.mkdir(mode=0o700, exist_ok=True)
        data.ensure_agents_token()
        data.ensure_tasks_secret()
        key = keep_account(options)
        if not base64.b64decode(key, validate=True):
            raise ValueError("it is empty")
    except OSError as fault:
        raise ServerError(f"Cannot use the data directory {data.path}: {fault}.") from fault
    except ValueError as fault:
        raise ServerError(f"{data.key_file} does not hold a base64 key. Delete it to get a new key.") from fault
    return key


def _take_over(data: DataDirectory, pause: Callable[[float], None]) -> None:
    owner = LockOwner.of(data.lock)
    if owner is not None and owner.is_background:
        log.info("Taking over from the background server, process %d. Its tasks go on.", owner.process.pid)
        owner.signal(signal.SIGHUP)
        while owner.is_alive:
            pause(POLL_SECONDS)


def record_provenance(options: ServerOptions, port: int, *other_ports: int) -> None:
    """From here on the directory is this server's, whatever it was before, and `serve` undoes `stop`."""
    data = options.data
    last = Provenance.read(data) or Provenance()
    record = replace(
        Provenance.here(data),
        port=port,
        inherited_ports=tuple(each for each in other_ports if each != port),
        is_background=options.is_background,
        own_flags=tuple(map(as_text, options.own_flags)),
        gpus=last.gpus if options.is_background else options.gpus,
        least_free_bytes=options.least_free_bytes,
        mounts={name: as_text(str(folder)) for name, folder in options.mounts.items()},
    )
    try:
        record.write(data)
        if not options.is_background:
            data.stop_mark.unlink(missing_ok=True)
    except OSError as fault:
        raise ServerError(f"Cannot write to the data directory {data.path}: {fault.strerror}.") from fault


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
        data.announce(credentials.endpoint, credentials.certificate, credentials.authority)
    except OSError as fault:
        raise ServerError(f"Cannot write to the data directory {data.path}: {fault.strerror}.") from fault
    try:
        yield
    finally:
        data.withdraw()
