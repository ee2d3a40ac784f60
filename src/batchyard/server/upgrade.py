"""What a server does before it migrates a database, which the earlier release can then no longer open."""

from collections.abc import Callable
from contextlib import closing, suppress

from batchyard.client.datadir import DataDirectory
from batchyard.host.home import Home
from batchyard.model.protocol.messages import PROTOCOL_VERSION
from batchyard.server.backup import BackupError, back_up_before_migration, check_key
from batchyard.server.locks import LockOwner
from batchyard.server.options import ServerError, ServerOptions
from batchyard.service.server_log import log
from batchyard.store.errors import StoreError
from batchyard.store.inspection import check_files, connect_read_only, naming_faults, version_of
from batchyard.store.schema import MIGRATIONS

# What the agents of the release with each earlier schema speak.
_PROTOCOL_OF_SCHEMA = {1: 1, 2: 1}


def prepare_migration(options: ServerOptions, say: Callable[[str], None]) -> None:
    """Does nothing if none is due. Raises StoreError for a database that no server can use."""
    schema = _schema_version(options.data)
    if not 0 < schema < len(MIGRATIONS):
        return
    if _PROTOCOL_OF_SCHEMA.get(schema) != PROTOCOL_VERSION:
        _require_no_agent(options.data)
    if options.is_background:
        _back_up(options.data, schema, say)


def require_key_for_backup(options: ServerOptions) -> None:
    """Call before a missing key is made anew. The backup would have that one, which fits none of its stored tasks."""
    if not options.is_background:
        return
    try:
        check_key(options.data)
    except BackupError as fault:
        # A fault of the database is reported when that is opened.
        with suppress(StoreError):
            if 0 < _schema_version(options.data) < len(MIGRATIONS):
                raise _no_backup(fault) from fault


def _no_backup(fault: BackupError) -> ServerError:
    remedy = "`batchyard serve` migrates it without one"
    return ServerError(f"The database needs a migration, and no backup could be made: {fault}. {remedy}.")


def _schema_version(data: DataDirectory) -> int:
    if not data.database.exists():
        return 0
    with naming_faults(data.database):
        check_files(data.database)
        with closing(connect_read_only(data.database)) as connection:
            return version_of(connection, data.database)


def _require_no_agent(data: DataDirectory) -> None:
    """The agent is not asked for its protocol, as each connection would put off its exit by another minute."""
    if agent := LockOwner.of(Home(data.machine).pid_file):
        raise ServerError(
            f"An earlier release left its agent running on {data.path}, as process {agent.process.pid}, and this "
            "release cannot take over its tasks. Nothing was changed. The agent exits a minute after its last task, "
            "and the next server records the results. To end and requeue the tasks now, use `batchyard stop`."
        )


def _back_up(data: DataDirectory, schema: int, say: Callable[[str], None]) -> None:
    """Nobody asked a background server for the migration."""
    try:
        backup = back_up_before_migration(data, schema)
    except BackupError as fault:
        raise _no_backup(fault) from fault
    notice = (
        f"Upgrading {data.path}. A backup for the earlier release is in {backup}. It keeps today's jobs, with "
        "their settings, secrets and stored files, even after they are deleted: remove it once you do not need it."
    )
    log.warning("%s", notice)
    say(notice)
