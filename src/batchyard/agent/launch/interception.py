"""The agent's proxy, for the launches of jobs and pools that were made through `batchyard intercept`."""

import asyncio
import shlex
import shutil
import ssl
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.host.tls import trusting_only
from batchyard.model.protocol.messages import Launch, Welcome

if TYPE_CHECKING:
    from batchyard.intercept.proxy import Proxy, Server


class Interception:
    """Nothing listens, and little is imported, until the first such launch. Then it listens until the agent ends."""

    def __init__(self, directory: Path) -> None:
        # It holds the bundles of authorities.
        self.directory = directory
        self._welcome: Welcome | None = None
        self._proxy: Proxy | None = None
        self._serving: asyncio.Task[None] | None = None
        # By order: the credential for which its processes were given a password.
        self._credentials: dict[int, str] = {}

    def configure(self, welcome: Welcome) -> None:
        self._welcome = welcome

    def variables(self, launch: Launch, environment: Mapping[str, str], cwd: str = "/") -> dict[str, str]:
        """What to set on top of `environment`. Raises RefusalError."""
        if not launch.intercept_credential:
            return {}
        assert self._welcome is not None
        account, authority = self._welcome.environment["AZ_BATCH_ACCOUNT_NAME"], self._welcome.settings.authority
        authority += self._welcome.settings.server_authority
        self._credentials[launch.order] = launch.intercept_credential
        if launch.is_confined:
            from batchyard.intercept.bundles import without_named_files

            # Root would open them.
            environment = without_named_files(environment)
        try:
            return (self._proxy or self._start()).admit(
                launch.intercept_credential, account, authority, environment, cwd
            )
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", (str(self.directory),))) from error

    def release(self, order: int) -> None:
        """The order's processes are gone. A job's passwords end with its last process on this machine."""
        credential = self._credentials.pop(order, None)
        if credential and self._proxy and credential not in self._credentials.values():
            self._proxy.revoke(credential)

    def _start(self) -> "Proxy":
        from batchyard.intercept.proxy import Proxy

        # No launch outlives its agent, so nothing uses what an earlier one wrote.
        shutil.rmtree(self.directory, ignore_errors=True)
        self._proxy = Proxy(self.directory, self._find_server)
        self._serving = asyncio.get_running_loop().create_task(self._proxy.serve())
        return self._proxy

    def _find_server(self) -> "Server":
        from batchyard.intercept.proxy import Server

        storage = self._welcome.settings.storage if self._welcome else None
        if storage is None:
            raise ConnectionError("this node has no access to it")
        return Server(storage.endpoint, _trust(storage.certificate) if storage.certificate else None)


def reaches_proxy(launch: Launch) -> bool:
    """For a container. It shares the machine's loopback, unless its own options choose another network."""
    if not launch.intercept_credential or launch.container is None:
        return False
    words = [
        part for option in shlex.split(launch.container.container_run_options or "") for part in option.split("=", 1)
    ]
    return all(value == "host" for name, value in pairwise(words) if name in ("--net", "--network"))


@lru_cache(maxsize=1)
def _trust(certificate: str) -> ssl.SSLContext:
    return trusting_only(certificate)
