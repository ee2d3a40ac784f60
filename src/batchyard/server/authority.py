"""The certificate authority with which the server answers for the account's Azure host names."""

import ssl
from functools import lru_cache
from tempfile import NamedTemporaryFile

from batchyard.client.datadir import DataDirectory, write_private
from batchyard.server.options import ServerError

_END_OF_CERTIFICATE = "-----END CERTIFICATE-----\n"
_END_OF_KEY = "-----END PRIVATE KEY-----\n"
_MOST_HOSTS = 64


class Authority:
    """It is kept in the data directory, because tasks that trust it outlive the server."""

    def __init__(self, data: DataDirectory, account: str) -> None:
        self.account = account
        self.context_for = lru_cache(_MOST_HOSTS)(self._context_for)
        self._directory = data.path
        file, heading = data.path / "authority.pem", f"Account: {account}\n"
        try:
            self._pem = file.read_text(errors="replace") if file.exists() else ""
            if not (self._pem.startswith(heading) and self._pem.endswith(_END_OF_KEY)):
                from batchyard.intercept.certificates import new_authority

                self._pem = heading + new_authority(account)
                write_private(file, self._pem)
        except OSError as fault:
            raise ServerError(f"Cannot use {file}: {fault.strerror}.") from fault
        self.root = self._pem.removeprefix(heading).partition(_END_OF_CERTIFICATE)[0] + _END_OF_CERTIFICATE

    def _context_for(self, host: str) -> ssl.SSLContext:
        from batchyard.intercept.certificates import issue

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # The ssl module takes a key only from a file.
        with NamedTemporaryFile("w", dir=self._directory) as file:
            file.write(issue(self._pem, host))
            file.flush()
            context.load_cert_chain(file.name)
        return context
