"""Has tasks trust a server that made its own certificate, so that its tokens and SAS URLs work in them."""

import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from batchyard.agent.errors import RefusalError, directory_failure
from batchyard.intercept.bundles import NODE_VARIABLE, PASTED_PREFIX, VARIABLES, Bundles
from batchyard.model.addresses import join_host_port
from batchyard.model.protocol.messages import Launch
from batchyard.model.settings import AgentSettings


class ServerTrust:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._bundles = Bundles(directory)
        self._authority = ""
        self._urls: list[str] = []

    def configure(self, settings: AgentSettings) -> None:
        self._authority, self._urls = settings.server_authority, []
        if self._authority and settings.storage:
            port = urlsplit(settings.storage.endpoint).port or 0
            self._urls = [f"https://{join_host_port(host, port)}" for host in settings.storage.hosts]

    def is_for_container(self, launch: Launch) -> bool:
        """An image has authorities of its own, which are replaced only if the server is likely to be called."""
        if not self._urls or launch.container is None:
            return False
        texts = " ".join((*launch.arguments, *launch.environment.values()))
        return "AZ_BATCH_AUTHENTICATION_TOKEN" in launch.environment or any(url in texts for url in self._urls)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """What to set on top of `environment`. No file that it names is opened. Raises RefusalError."""
        if not self._authority:
            return {}
        # A submitter's bundle lies in their home, which this machine may not have.
        pasted = [name for name in VARIABLES if os.path.basename(environment.get(name, "")).startswith(PASTED_PREFIX)]
        chosen = {name for name in (*VARIABLES, "SSL_CERT_DIR") if environment.get(name) and name not in pasted}
        # Programs read these in different orders, so any of ours could override the task's choice.
        names = pasted if chosen - {NODE_VARIABLE} else [name for name in VARIABLES if name not in chosen]
        try:
            return dict.fromkeys(names, str(self._bundles.provide(self._authority, {}, "/").pem))
        except OSError as error:
            raise RefusalError.of(directory_failure(error, "fill", (str(self.directory),))) from error
