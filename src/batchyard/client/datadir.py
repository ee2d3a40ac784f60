"""A server's data directory, and the credentials that it keeps there."""

import base64
import os
from pathlib import Path
from typing import NamedTuple

from batchyard.client.errors import SettingsError
from batchyard.model.tokens import STORAGE_SCOPE, storage_key_of

ACCOUNT = "batchyard"
# The variables that give a new data directory its account.
GIVEN_NAME = "BATCHYARD_ACCOUNT_NAME"
GIVEN_KEY = "BATCHYARD_ACCOUNT_KEY"
GIVEN_KEY_FILE = "BATCHYARD_ACCOUNT_KEY_FILE"


# Named tuples, as the import of dataclasses would add a sixth to the start of the quickest commands.
class Credentials(NamedTuple):
    endpoint: str
    account: str
    key: str
    # The certificate that a server was given, for clients on its machine to trust.
    certificate: Path | None = None
    # Where they were found, and where a later server will announce itself.
    directory: "DataDirectory | None" = None
    # As PEM, the authorities of a server that has made its own certificate.
    authority: str = ""
    # A task has this in place of an account and a key.
    token: str = ""

    def __repr__(self) -> str:
        return f"Credentials({self.endpoint!r}, {self.account!r}, ...)"

    @property
    def storage_key(self) -> str:
        return storage_key_of(self.key)

    @property
    def storage_connection_string(self) -> str:
        return (
            f"DefaultEndpointsProtocol={self.endpoint.partition(':')[0]};AccountName={self.account};"
            f"AccountKey={self.storage_key};BlobEndpoint={self.endpoint}/{self.account};"
        )


class DataDirectory(NamedTuple):
    path: Path

    @classmethod
    def find(cls, given: Path | None = None) -> "DataDirectory":
        """The given directory, else BATCHYARD_DATA, else the user's XDG data folder."""
        chosen = given or os.environ.get("BATCHYARD_DATA") or _usual_path()
        # Unlike Path's, this expansion leaves an unknown user's name as it is, as a shell does.
        return cls(Path(os.path.expanduser(chosen)).absolute())

    @property
    def database(self) -> Path:
        return self.path / "batchyard.db"

    @property
    def task_logs(self) -> Path:
        return self.path / "logs.db"

    @property
    def lock(self) -> Path:
        return self.path / "server.lock"

    @property
    def start_lock(self) -> Path:
        return self.path / "start.lock"

    @property
    def log(self) -> Path:
        """That of a background server."""
        return self.path / "server.log"

    @property
    def provenance_file(self) -> Path:
        return self.path / "served.json"

    @property
    def stop_mark(self) -> Path:
        """Exists from `batchyard stop` until work is allowed to go on."""
        return self.path / "stopped"

    @property
    def backups(self) -> Path:
        """Those that a background server took before a migration."""
        return self.path / "backups"

    @property
    def machine(self) -> Path:
        """Where the local engine's agent keeps its nodes and its own state."""
        return self.path / "machine"

    @property
    def engine_file(self) -> Path:
        """Names the engine that the nodes live on."""
        return self.path / "engine"

    @property
    def ray(self) -> Path:
        return self.path / "ray"

    @property
    def head_address(self) -> Path:
        return self.ray / "address"

    @property
    def join_secret(self) -> Path:
        return self.ray / "token"

    @property
    def joined(self) -> Path:
        """What `batchyard join` keeps, apart from any server on the same machine."""
        return self.path / "joined"

    @property
    def key_file(self) -> Path:
        return self.path / "key"

    @property
    def agents_token_file(self) -> Path:
        return self.path / "agents-token"

    @property
    def certificates(self) -> Path:
        """Those that the server has made for itself, with their keys."""
        return self.path / "tls.json"

    @property
    def account_file(self) -> Path:
        """Exists if the account was given a name."""
        return self.path / "account"

    @property
    def account(self) -> str:
        try:
            return self.account_file.read_text(errors="replace").strip()
        except FileNotFoundError:
            return ACCOUNT

    @property
    def _address_file(self) -> Path:
        return self.path / "endpoint"

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def ensure_key(self, given: str | None = None) -> str:
        return keep_private(self.key_file, given or base64.b64encode(os.urandom(64)).decode())

    def replace_key(self, key: str) -> None:
        write_private(self.key_file, f"{key}\n")

    def ensure_agents_token(self) -> str:
        """It follows from no key, so that transfers outlast a rotation and a leaked key does not yield it."""
        return keep_private(self.agents_token_file, f"{STORAGE_SCOPE}.{os.urandom(32).hex()}")

    def ensure_tasks_secret(self) -> str:
        return keep_private(self.path / "tasks-secret", os.urandom(32).hex())

    def announce(self, endpoint: str, certificate: Path | None, authority: str = "") -> None:
        write_private(self._address_file, f"{endpoint}\n{certificate or ''}\n{authority}")

    def withdraw(self) -> None:
        self._address_file.unlink(missing_ok=True)

    def credentials(self) -> Credentials | None:
        """How to reach the server that announced itself here. One that crashed has not withdrawn."""
        try:
            endpoint, _, rest = self._address_file.read_text().partition("\n")
            key = self.key_file.read_text().strip()
        except (FileNotFoundError, NotADirectoryError):
            return None
        certificate, _, authority = rest.partition("\n")
        return Credentials(endpoint, self.account, key, Path(certificate) if certificate else None, self, authority)


def _usual_path() -> Path:
    # Imported here, as a command that was given a directory would start more slowly for nothing.
    from platformdirs import user_data_path

    try:
        return user_data_path("batchyard")
    except RuntimeError as error:
        raise SettingsError(f"there is no default data directory, so set BATCHYARD_DATA: {error}") from None


def open_private(name: str, flags: int) -> int:
    """An opener for `open`, with which a new file is readable by its owner alone."""
    return os.open(name, flags, 0o600)


def keep_private(path: Path, first_value: str) -> str:
    """The file's value, which it is given if it does not exist."""
    if not path.exists():
        write_private(path, first_value + "\n")
    return path.read_text().strip()


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step that survives a power cut, readable by its owner alone."""
    draft = path.with_suffix(".new")
    with open(draft, "w", encoding="utf-8", errors="surrogateescape", opener=open_private) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
